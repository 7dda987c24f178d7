package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/internal/webhook"
)

func TestIDThatIsUsedAgainGetsAWebhookIDOfItsOwn(t *testing.T) {
	const consumer = `{"recipient":"erp","consumer":{"webhook":{"url":"http://erp"}}}`
	for _, way := range []string{"route", "subscription"} {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				calls := make(chan string, 100)
				l.Serve("erp", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					calls <- r.Header.Get("Webhook-Id")
					if r.Header.Get("Relay-Attempt") == "1" {
						w.WriteHeader(http.StatusInternalServerError)
					}
				}))
				config := partiesOf("a") + "defaults: {duplicate_window: 1m}\n"
				if way == "route" {
					config += `routes: [{to: erp, webhook: {url: "http://erp", proxy: none}}]`
				}
				hub := l.Start("hub", config)
				if way == "subscription" {
					hub.As("admin").Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/all", consumer)
				}
				deliver := func() string {
					hub.As("a").Send("erp", "same", "tea")
					first := <-calls
					time.Sleep(time.Millisecond)
					hub.Restart()
					time.Sleep(3 * time.Minute)
					if len(calls) == 0 {
						t.Fatal("the call was not repeated")
					}
					for len(calls) > 0 {
						if retry := <-calls; retry != first {
							t.Errorf("%s was tried again as %s", first, retry)
						}
					}
					return first
				}

				first := deliver()
				if way == "route" && first != webhook.ID("a", "same") {
					t.Errorf("the first use is %s", first)
				}
				backup := hub.Copy()
				second := deliver()
				hub.RollBack(backup)
				if again := deliver(); again != second {
					t.Errorf("after a restore, %s was sent as %s", second, again)
				}
				if third := deliver(); first == second || second == third || first == third {
					t.Errorf("the three uses are %s, %s and %s", first, second, third)
				}
			})
		})
	}
}

func TestRetryAfterARestoreOfTheFirstHopKeepsItsWebhookID(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		calls := make(chan string, 100)
		l.Serve("erp", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls <- r.Header.Get("Webhook-Id") }))
		const token = "0123456789abcdef"
		l.Start("hub", `peers: {edge: {token: `+token+`, may_send_as: [a], may_send_to: [erp]}}
defaults: {duplicate_window: 1h}
routes: [{to: erp, webhook: {url: "http://erp", proxy: none}}]`)
		edge := l.Start("edge", partiesOf("a")+`peers: {hub: {url: "http://hub", token: `+token+`}}
routes: [{to: erp, peer: hub}]`)
		backup := edge.Copy()
		edge.As("a").Send("erp", "m", "tea")
		first := <-calls
		time.Sleep(2 * time.Hour)
		edge.RollBack(backup)
		edge.As("a").Send("erp", "m", "tea")
		if again := <-calls; again != first {
			t.Errorf("%s came again as %s", first, again)
		}
	})
}

func TestIDThatIsUsedAgainWhileTheRouteLeadsElsewhereGetsAWebhookIDOfItsOwn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		calls := make(chan string, 100)
		l.Serve("erp", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls <- r.Header.Get("Webhook-Id") }))
		hub := l.Start("hub", partiesOf("a", "erp")+`defaults: {duplicate_window: 1m}
routes: [{to: erp, webhook: {url: "http://erp", proxy: none}}]`)
		hub.As("a").Send("erp", "stock", "monday")
		first := <-calls
		time.Sleep(3 * time.Minute)

		toWebhook := hub.Config.Routes
		hub.Config.Routes = nil
		hub.Restart()
		hub.As("a").Send("erp", "stock", "tuesday")
		hub.Config.Routes = toWebhook
		hub.Restart()
		if second := <-calls; second == first {
			t.Errorf("both came as %s", first)
		}
	})
}
