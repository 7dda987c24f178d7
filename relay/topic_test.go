package relay_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// startAudited starts a node on which the operator has what is sent to erp copied to audit.
func startAudited(l *lab.Lab, routes string) *lab.Node {
	hub := l.Start("hub", partiesOf("a", "erp", "audit")+routes)
	hub.As("admin").Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/all", `{"recipient":"erp","consumer":{"mailbox":"audit"}}`)
	return hub
}

func TestSubscriptionDoesNotMakeDeliveredWhatARouteNeverDelivered(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := startAudited(l, `routes: [{to: erp, mailbox: {}}]`)
		a, erp, admin := hub.As("a"), hub.As("erp"), hub.As("admin")
		a.Send("erp", "refused", "", "Relay-Group", "held")
		a.Send("erp", "later", "")
		acknowledge(t, erp, onMailbox(t, erp, "pull", ""), `,"refuse":[{"from":"a","id":"refused"}],"later":[{"from":"a","id":"later","after":"5s"}]`)
		a.Send("erp", "parked", "", "Relay-Group", "held")

		routes := hub.Config.Routes
		hub.Config.Routes = []relay.Route{{To: "a", Mailbox: &relay.MailboxLink{}}}
		hub.Restart()
		if admin.Try(http.MethodPost, "/v1/admin/messages/a/refused/retry", "").Code == http.StatusNoContent {
			t.Error("a dead letter was retried without a route")
		}
		admin.Try(http.MethodPost, "/v1/admin/messages/a/refused/discard", "")
		time.Sleep(10 * time.Second)
		for _, id := range []string{"refused", "later", "parked"} {
			if state := a.Status(id).State; state != hop.Failed {
				t.Fatalf("%s is %s, and its recipient never took it", id, state)
			}
		}

		hub.Config.Routes = routes
		hub.Restart()
		for _, id := range []string{"later", "parked"} {
			admin.Call(http.MethodPost, "/v1/admin/messages/a/"+id+"/retry", "")
		}
		if got := idsOf(erp.Collect(2)); !slices.Equal(got, []string{"later", "parked"}) {
			t.Errorf("with its route back, the recipient got %v", got)
		}
	})
}

func TestRemovedPartyDoesNotLiveOnAsATopic(t *testing.T) {
	for way, change := range waysToChange {
		for _, routes := range []string{`routes: [{to: "*", mailbox: {}}]`, `routes: [{to: a, mailbox: {}}]`} {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := startAudited(l, routes)
				hub.As("a").Send("erp", "before", "")
				without(hub, "erp")
				change(t, hub)
				if answer := hub.As("a").Try(http.MethodPost, "/v1/to/erp?id=after", ""); answer.Code != http.StatusNotFound {
					t.Errorf("%s, %s: a message for the removed party is %s", way, routes, hub.As("a").Status("after").State)
				}
				if copies := hub.As("audit").Pull(0).Messages; len(copies) != 1 {
					t.Errorf("%s, %s: the subscriber got %d copies", way, routes, len(copies))
				}
			})
		}
	}
}

const subscriptionToOrders = "/v1/admin/subscriptions/relay:operator/large"

func auditOrders(hub *lab.Node, filter string) {
	hub.As("admin").Call(http.MethodPut, subscriptionToOrders, `{"recipient":"orders","filter":"`+filter+`","consumer":{"mailbox":"audit"}}`)
}

// withReaderOfOrders has the party erp read the mailbox orders.
func withReaderOfOrders(routes string) string {
	return partiesOf("a", "audit") + "  erp: {token: " + lab.Token("erp") + ", may_read: [orders]}\n" + routes
}

func TestMailboxThatHasLostItsReaderDoesNotBecomeATopic(t *testing.T) {
	for way, change := range waysToChange {
		for _, routes := range []string{`routes: [{to: orders, mailbox: {}}]`, `routes: [{to: "ord*", mailbox: {}}]`, ""} {
			for _, first := range []string{"reader", "subscription"} {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					hub := l.Start("hub", withReaderOfOrders(routes))
					restore := func() {}
					if first == "subscription" {
						restore = without(hub, "erp")
						change(t, hub)
					}
					auditOrders(hub, "false")
					restore()
					change(t, hub)

					restore = without(hub, "erp")
					change(t, hub)
					auditOrders(hub, "1 > 2")
					if answer := hub.As("a").Try(http.MethodPost, "/v1/to/orders?id=m", ""); answer.Code != http.StatusNotFound {
						t.Errorf("%s, %q, the %s first: a message that nobody can read is %s", way, routes, first, hub.As("a").Status("m").State)
					}

					restore()
					change(t, hub)
					auditOrders(hub, "true")
					hub.As("a").Send("orders", "later", "")
					if got := hub.As("audit").Collect(1); len(got) != 1 {
						t.Errorf("%s, %q: with the reader back, the subscription made %d copies", way, routes, len(got))
					}
				})
			}
		}
	}
}

func TestOnlyTheRouteForEveryNameLeavesAnUnreadNameToBeATopic(t *testing.T) {
	for routes, isTopic := range map[string]bool{"": true, `routes: [{to: "*", mailbox: {}}]`: true, `routes: [{to: orders, mailbox: {}}]`: false} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a", "audit")+routes)
			auditOrders(hub, "true")
			hub.Restart()
			if answer := hub.As("a").Try(http.MethodPost, "/v1/to/orders", ""); (answer.Code == http.StatusAccepted) != isTopic {
				t.Errorf("%q: %d %s", routes, answer.Code, answer.Body)
			}
		})
	}
}

func TestWhatWaitsForANumberFailsWithItsReaderThoughItHasASubscription(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", withReaderOfOrders(""))
			auditOrders(hub, "false")
			hub.As("a").Send("orders", "second", "", "Relay-Group", "g", "Relay-Sequence", "2")
			without(hub, "erp")
			change(t, hub)
			if state := hub.As("a").Status("second").State; state != hop.Failed {
				t.Errorf("%s: it is %s", way, state)
			}
		})
	}
}
