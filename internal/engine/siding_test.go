package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

func TestOneSendersLargePayloadsLeaveRoomOnTheSiding(t *testing.T) {
	testkit.Bulky(t)
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		const count = 4600
		var flood link.Request
		for _, id := range series("%d", count) {
			flood.Messages = append(flood.Messages, submission(id, carrying(strings.Repeat("x", 100)+id)))
		}
		_, err := n.Accept(t.Context(), flood)
		n.check(err)
		n.send("small")
		s := n.resume(engine.PeerLink, 0)
		take := func(large int64) (sent []string) {
			for range 12 {
				batch, err := s.Next(t.Context(), link.Limit{Messages: 1000, Bytes: 1 << 20, Large: large})
				n.check(err)
				if len(batch) > 0 {
					sent = append(sent, ids(batch)...)
					n.check(s.Confirm(t.Context(), batch[len(batch)-1].Number))
				}
			}
			return sent
		}
		if sent := take(100); !slices.Equal(sent, []string{"small"}) {
			t.Fatalf("%d messages kept their place, want only the small one: %.50s", len(sent), strings.Join(sent, " "))
		}
		n.verify()

		// The line becomes so fast that they can go whole.
		sent := map[string]int{}
		for i := 0; i < 200 && len(sent) < count; i++ {
			time.Sleep(100 * time.Millisecond)
			for _, id := range take(1 << 20) {
				sent[id]++
				if sent[id] > 1 {
					t.Fatalf("message %s went twice", id)
				}
			}
		}
		if len(sent) != count {
			t.Errorf("%d of %d went", len(sent), count)
		}
	})
}
