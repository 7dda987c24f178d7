package relay_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// waysToChange put a node's Config in force.
var waysToChange = map[string]func(*testing.T, *lab.Node){
	"start": func(_ *testing.T, n *lab.Node) { n.Restart() },
	"reload": func(t *testing.T, n *lab.Node) {
		if _, err := n.Reconfigure(t.Context(), n.Config); err != nil {
			t.Fatal(err)
		}
	},
}

// without takes a party out of a node's Config, and returns what puts it back.
func without(n *lab.Node, party string) (restore func()) {
	before := n.Config.Parties
	n.Config.Parties = maps.Clone(before)
	delete(n.Config.Parties, party)
	return func() { n.Config.Parties = before }
}

func idsOf(letters []lab.Letter) (ids []string) {
	for _, letter := range letters {
		ids = append(ids, letter.ID)
	}
	return ids
}

func TestWhatWaitsForARemovedPartyFailsAndNeverGoesToALaterOne(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp", "other")+`routes: [{to: "*", mailbox: {}}]`)
				a := hub.As("a")
				a.Send("erp", "refused", "", "Relay-Group", "held")
				acknowledge(t, hub.As("erp"), onMailbox(t, hub.As("erp"), "pull", ""), `,"refuse":[{"from":"a","id":"refused"}]`)
				a.Send("erp", "parked", "", "Relay-Group", "held")
				a.Send("erp", "leased", "")
				onMailbox(t, hub.As("erp"), "pull?lease=1h", "")
				a.Send("erp", "queued", "")
				a.Send("erp", "waiting", "", "Relay-Group", "numbered", "Relay-Sequence", "2")
				sendMany(a, "erp", "m", 700, nil)
				a.Send("other", "unharmed", "")

				restore := without(hub, "erp")
				change(t, hub)
				for _, id := range []string{"parked", "leased", "queued", "waiting", "m699"} {
					if state, reason := a.Status(id).State, lastReason(a, id); state != hop.Failed || !strings.Contains(reason, `"erp" was removed`) {
						t.Errorf("%s is %s: %s", id, state, reason)
					}
				}
				if len(hub.Logged("was removed")) == 0 {
					t.Error("the log says nothing")
				}

				restore()
				change(t, hub)
				hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/refused/discard", "")
				a.Send("erp", "first", "", "Relay-Group", "numbered", "Relay-Sequence", "1")
				if got := idsOf(hub.As("erp").Collect(1)); !slices.Equal(got, []string{"first"}) {
					t.Fatalf("the later party got %.100v", got)
				}
				for _, id := range []string{"queued", "leased", "waiting"} {
					hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/"+id+"/retry", "")
				}
				if got := idsOf(hub.As("erp").Collect(3)); !slices.Equal(got, []string{"leased", "queued", "waiting"}) {
					t.Errorf("an operator's retries gave %v", got)
				}
				if got := idsOf(hub.As("other").Collect(1)); !slices.Equal(got, []string{"unharmed"}) {
					t.Errorf("another party got %v", got)
				}
			})
		})
	}
}

func TestBacklogOfAPartyThatIsRemovedWithItsRouteFails(t *testing.T) {
	for way, change := range waysToChange {
		for _, fallback := range []string{"a", "*"} {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, webhook: {url: "http://nowhere", proxy: none}}]`)
				hub.As("a").Send("erp", "order", "")
				without(hub, "erp")
				hub.Config.Routes = []relay.Route{{To: fallback, Mailbox: &relay.MailboxLink{}}}
				change(t, hub)
				if state := hub.As("a").Status("order").State; state != hop.Failed {
					t.Errorf("after a %s to a route for %s it is %s", way, fallback, state)
				}
			})
		}
	}
}

func TestSubscriptionsOfARemovedPartyDoNotPassToALaterOne(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a", "b")+"  erp: {token: "+lab.Token("erp")+", may_read: [b]}\n"+`routes: [{to: "*", mailbox: {}}]`)
			hub.As("erp").Call(http.MethodPut, "/v1/subscriptions/all", `{"recipient":"b","consumer":{"mailbox":"erp"}}`)
			hub.As("a").Send("b", "before", "")
			restore := without(hub, "erp")
			change(t, hub)
			restore()
			change(t, hub)
			hub.As("a").Send("b", "after", "")
			time.Sleep(time.Minute)
			if got, dead := hub.As("erp").Collect(0), hub.DeadLetters(); len(got) > 0 || len(dead) != 1 {
				t.Errorf("%s: the later party got %d copies, and %d are dead letters", way, len(got), len(dead))
			}
		})
	}
}

func TestRightToReadEveryMailboxMakesNoMistypedRecipientValid(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp")+`
  audit: {may_read: ["*"]}
  shop: {may_read: ["orders.*"], may_send_to: [invoices]}
routes: [{to: returns, mailbox: {}}, {to: "*", mailbox: {}}]`)
		for to, valid := range map[string]bool{"erp": true, "orders.eu": true, "invoices": true, "returns": true, "epr": false} {
			answer := hub.As("a").Try(http.MethodPost, "/v1/to/"+to, "")
			if refused := strings.Contains(answer.Body.String(), "UnknownRecipient"); refused == valid {
				t.Errorf("%s: %d %s", to, answer.Code, answer.Body)
			}
		}
	})
}

func TestPauseOutlastsTheRemovalOfASubscriptionsRecipient(t *testing.T) {
	const own, asOperator = "/v1/subscriptions/all", "/v1/admin/subscriptions/sub/all"
	for way, change := range waysToChange {
		for pauser, path := range map[string]string{"admin": asOperator, "sub": own} {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp")+"  sub: {token: "+lab.Token("sub")+", may_read: [erp]}\nroutes: [{to: erp, mailbox: {}}]")
				sub := hub.As("sub")
				sub.Call(http.MethodPut, own, `{"recipient":"erp","consumer":{"mailbox":"sub"}}`)
				hub.As(pauser).Call(http.MethodPost, path+"/pause", "")
				hub.As("a").Send("erp", "withheld", "")
				without(hub, "erp")
				hub.Config.Routes = []relay.Route{{To: "a", Mailbox: &relay.MailboxLink{}}}
				change(t, hub)
				if pauser == "admin" {
					sub.Try(http.MethodPost, own+"/resume", "")
				}
				time.Sleep(time.Minute)
				if got := sub.Collect(0); len(got) > 0 {
					t.Fatalf("%s: the copy went out, though %s had paused it", way, pauser)
				}
				hub.As(pauser).Call(http.MethodPost, path+"/resume", "")
				if got := sub.Collect(1); len(got) != 1 {
					t.Errorf("%s: once %s had resumed it, %d copies went out", way, pauser, len(got))
				}
			})
		}
	}
}
