package as4_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

// brake makes each round take time, so that a circle without an end fails its test and does not hang it.
func brake(n *lab.Node) *lab.Node {
	n.Throttle(100_000)
	return n
}

func TestMessageThatGoesRoundBetweenGatewaysBecomesADeadLetter(t *testing.T) {
	for name, c := range map[string]struct{ id, agreement string }{
		"short id": {id: "m"},
		"long id":  {id: strings.Repeat("m", 250)},
		"callback": {id: "m", agreement: "receipt: callback"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				leadingTo := func(partner string) setup {
					return setup{agreement: c.agreement, routes: fmt.Sprintf("{to: lost, as4: {party: %s}},", partner)}
				}
				east, west := brake(w.east(leadingTo("west"))), w.west(leadingTo("east"))
				east.As("erp").Send("lost", c.id, "tea")
				time.Sleep(10 * time.Second)
				dead := append(east.DeadLetters(), west.DeadLetters()...)
				if len(dead) != 1 {
					t.Fatalf("there are %d dead letters", len(dead))
				}
				wantInTrail(t, dead[0].Status, hop.Refused, string(hop.RoutingLoop))
				if crossings := len(admin[engine.Status](t, east, "messages")) + len(admin[engine.Status](t, west, "messages")) - 1; crossings != 16 {
					t.Errorf("the message has crossed %d times", crossings)
				}
			})
		})
	}
}

func TestNoticeFromAnotherGatewayBringsNoNotice(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		notifying := setup{agreement: "deliver_to: shop", party: "notify_delivery: true"}
		east, west := w.east(notifying), w.west(notifying)
		east.As("erp").Send("west", "m", "tea")
		wantBodies(t, west.As("shop").Collect(1), "tea")
		if got := east.As("shop").Collect(1); len(got) != 1 || got[0].Type != "relay.delivered" {
			t.Fatalf("got %+v, want the notice", got)
		}
		wantBodies(t, west.As("shop").Collect(0))
	})
}

func TestNoticeOfACircleStartsNoEndlessOne(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		// Each gateway sends back whatever it gets.
		east := brake(w.east(setup{agreement: "deliver_to: west", party: "notify_failure: true"}))
		west := w.west(setup{agreement: "deliver_to: east", party: "notify_failure: true"})
		east.As("erp").Send("west", "m", "tea")
		time.Sleep(20 * time.Second)
		if dead := len(east.DeadLetters()) + len(west.DeadLetters()); dead != 2 {
			t.Errorf("there are %d dead letters, want the message and its notice", dead)
		}
	})
}
