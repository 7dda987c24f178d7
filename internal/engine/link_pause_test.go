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

func TestPartyCannotDeleteWhatAnOperatorHasPaused(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		const name = "webhook/relay:subscription.1.1"
		n.subscribe("s", hooked("http://h/"))
		byParty := named("s")
		byParty.ByParty = true
		wantRefusal := func() {
			for _, discard := range []bool{false, true} {
				_, err := n.Unsubscribe(t.Context(), byParty, discard)
				n.refused(err, hop.Forbidden)
			}
		}
		_, err := n.PauseSubscription(t.Context(), named("s"), true)
		n.check(err)
		wantRefusal()
		_, err = n.PauseSubscription(t.Context(), named("s"), false)
		n.check(err)

		n.check(n.Pause(t.Context(), "op", name))
		wantRefusal()
		n.check(n.Resume(t.Context(), "op", name, nil))

		_, err = n.PauseSubscription(t.Context(), byParty, true)
		n.check(err)
		_, err = n.Unsubscribe(t.Context(), byParty, false)
		n.check(err)
	})
}
