package engine_test

import (
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestPartyCannotLeadItsCopiesRoundALinkThatAnOperatorHasPaused(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		const name = "webhook/relay:subscription.1.1"
		n.subscribe("s", hooked("http://h/"))
		n.check(n.Pause(t.Context(), "op", name))
		n.send("withheld")
		byParty := named("s")
		byParty.ByParty = true
		for _, elsewhere := range []engine.Definition{hooked("http://h/2"), into("x")} {
			_, _, err := n.Subscribe(t.Context(), byParty, elsewhere)
			n.refused(err, hop.Forbidden)
		}
		n.check(n.Resume(t.Context(), "op", name, nil))
		_, _, err := n.Subscribe(t.Context(), byParty, hooked("http://h/2"))
		n.check(err)
	})
}
