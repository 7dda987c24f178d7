package relay_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestLoweredMaxRevokesTheNewestSubscriptionsUntilThereIsRoom(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("erp")+"  acme: {token: "+lab.Token("acme")+", may_read: [orders, audit]}")
				acme := hub.As("acme")
				const toAudit = `{"recipient":"orders","consumer":{"mailbox":"audit"}}`
				acme.Call(http.MethodPut, "/v1/subscriptions/old", toAudit)
				acme.Call(http.MethodPut, "/v1/subscriptions/new", `{"recipient":"orders","consumer":{"mailbox":"acme"}}`)
				wantStates := func(most int, want ...engine.SubscriptionState) {
					t.Helper()
					hub.Config.Subscriptions.Max = &most
					change(t, hub)
					for i, name := range []string{"old", "new"} {
						if got := lab.Get[engine.SubscriptionStatus](acme, "/v1/subscriptions/"+name).State; got != want[i] {
							t.Fatalf("under max %d, %s is %s", most, name, got)
						}
					}
				}
				wantStates(0, engine.SubscriptionRevoked, engine.SubscriptionRevoked)
				hub.As("erp").Send("orders", "1", "first", "Relay-Group", "g")
				wantStates(1, engine.SubscriptionActive, engine.SubscriptionRevoked)
				if got := acme.Try(http.MethodPut, "/v1/subscriptions/new", toAudit); got.Code != http.StatusForbidden {
					t.Errorf("a change got %d", got.Code)
				}
				if got := acme.Pull(2 * time.Second).Messages; len(got) > 0 {
					t.Fatal("a revoked subscription delivered a copy")
				}

				acme.Call(http.MethodDelete, "/v1/subscriptions/old?waiting=discard", "")
				hub.As("erp").Send("orders", "2", "second", "Relay-Group", "g")
				var got []string
				for _, letter := range acme.Collect(2) {
					got = append(got, string(letter.Body))
				}
				if !slices.Equal(got, []string{"first", "second"}) {
					t.Errorf("with room again, the subscription delivered %q", got)
				}
			})
		})
	}
}

func TestCopyFollowsItsMailboxRoutesRetryUnlessItHasItsOwn(t *testing.T) {
	for policy, want := range map[string]int{`{}`: 2, `{"retry":{"attempts":3}}`: 3} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("erp")+"  acme: {token: "+lab.Token("acme")+`, may_read: [orders]}
routes: [{to: acme, mailbox: {lease: 1s}, retry: {attempts: 2}}, {to: orders, mailbox: {}}]`)
			hub.As("acme").Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"orders","consumer":{"mailbox":"acme"},"policy":`+policy+`}`)
			hub.As("erp").Send("orders", "1", "hello")
			lent := 0
			for range want + 2 {
				lent += len(hub.As("acme").Pull(20 * time.Second).Messages)
			}
			if dead := len(hub.DeadLetters()); lent != want || dead != 1 {
				t.Errorf("with the policy %s, the copy was lent %d times, and there are %d dead letters", policy, lent, dead)
			}
		})
	}
}
