package engine

import (
	"strconv"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

func TestCheckOfAReplaysOrderRemembersABoundedNumberOfGroups(t *testing.T) {
	order := passedOrder{}
	record := &store.Record{Envelope: hop.Envelope{From: "a", To: "b", Sequence: 1}}
	for i := range maxPassedGroups + 1 {
		record.Envelope.Group = strconv.Itoa(i)
		if err := order.add(record); (err != nil) != (i == maxPassedGroups) {
			t.Fatalf("group %d: got %v", i, err)
		}
	}
}
