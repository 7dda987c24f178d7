package relay_test

import (
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestWhatWaitsForARemovedGatewayFailsWhateverItsRouteIsNamed(t *testing.T) {
	own := relay.Route{To: "buyer.own", Mailbox: &relay.MailboxLink{}}
	successors := map[string][]relay.Route{
		"no route":        {own},
		"a route for all": {own, webhookRoute("*", "stranger")},
		"another gateway": {own, {Name: "out", To: "buyer.*", AS4: &relay.AS4Link{Party: "north", Channel: "default"}}},
	}
	for way, change := range waysToChange {
		for successor, routes := range successors {
			t.Run(way+" to "+successor, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					serveStranger(t, l)
					hub := l.Start("hub", partiesOf("a", "buyer.own")+`
  west: {token: `+lab.Token("west")+`, as4: {id: west, sign: false, encrypt: false}}
  north: {token: `+lab.Token("north")+`, as4: {id: north, sign: false, encrypt: false}}
as4: {id: hub}
routes: [{to: buyer.own, mailbox: {}}, {name: out, to: "buyer.*", as4: {party: west, channel: default}}]`)
					a := hub.As("a")
					a.Send("buyer.eu", "expired", "x", "Relay-Expires", "1s")
					a.Await("expired", hop.Failed)
					a.Send("buyer.eu", "parked", "x")
					a.Send("buyer.eu", "queued", "x", "Relay-Group", "other")
					a.Send("buyer.eu", "waiting", "x", "Relay-Group", "numbered", "Relay-Sequence", "2")
					a.Send("buyer.own", "unharmed", "x", "Relay-Group", "numbered", "Relay-Sequence", "2")

					without(hub, "west")
					hub.Config.Routes = routes
					change(t, hub)
					for _, id := range []string{"parked", "queued", "waiting"} {
						if state, reason := a.Status(id).State, lastReason(a, id); state != hop.Failed || !strings.Contains(reason, `"west" was removed`) {
							t.Errorf("%s is %s: %s", id, state, reason)
						}
					}
					if state := a.Status("unharmed").State; state != hop.Stored {
						t.Errorf("a message of an earlier route is %s", state)
					}
				})
			})
		}
	}
}
