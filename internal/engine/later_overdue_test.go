package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestChangedOverdueTimeOfARouteReachesWhatWaits(t *testing.T) {
	overdueAfter := func(after time.Duration) engine.Config {
		return routed(engine.AS4, func(c *engine.Config) { c.Routes[0].Overdue = engine.Overdue{After: after, Reason: "late"} })
	}
	for _, before := range []time.Duration{0, 10 * time.Second, time.Hour} {
		run(t, overdueAfter(before), func(_ *testing.T, n *node) {
			n.send("m")
			time.Sleep(5 * time.Second)
			n.check(n.reloadWith(overdueAfter(20 * time.Second)))
			time.Sleep(10 * time.Second)
			n.wantTrail("m", hop.Stored, "stored")
			time.Sleep(10 * time.Second)
			n.wantTrail("m", hop.Stored, "stored", "overdue:MissingReceipt")
		})
	}
}
