package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
)

func TestStandInIsKeptForMonthsAndThenForgotten(t *testing.T) {
	const day = 24 * time.Hour
	config := routed(engine.Mailbox)
	run(t, config, func(t *testing.T, n *node) {
		n.send("long")
		n.check(n.KeepStandIn(t.Context(), "hash@here", ref("long")))
		n.drain("b")
		n.verify()
		for _, want := range []bool{true, false} {
			n.stayDown(60*day, config)
			time.Sleep(time.Minute)
			if got, found, err := n.Meant("hash@here"); err != nil || found != want || found && got != ref("long") {
				t.Errorf("it stands for %v (%t, %v), want %t", got, found, err, want)
			}
		}
		n.verify()
	})
}
