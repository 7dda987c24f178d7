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

func webhookRoute(to, host string) relay.Route {
	return relay.Route{To: to, Webhook: &relay.WebhookLink{URL: relay.Secret("http://" + host), Proxy: "none"}}
}

// serveStranger fails the test if the host "stranger" is called with any message but the one named "own".
func serveStranger(t *testing.T, l *lab.Lab) {
	l.Serve("stranger", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("Relay-Id"); id != "own" {
			t.Errorf("the stranger got %s", id)
		}
	}))
}

func TestWhatWaitsForARemovedPartyGoesToNobodyElsesWebhook(t *testing.T) {
	links := map[string]string{"mailbox": `mailbox: {}`, "webhook": `webhook: {url: "http://away", proxy: none}`}
	successors := map[string]func(*lab.Node){
		"a route for all": func(hub *lab.Node) {
			without(hub, "erp")
			hub.Config.Routes = []relay.Route{webhookRoute("*", "stranger")}
		},
		"the next generation": func(hub *lab.Node) {
			setGeneration(hub, "erp", 1)
			hub.Config.Routes = []relay.Route{webhookRoute("erp", "stranger")}
		},
	}
	for way, change := range waysToChange {
		for kind, link := range links {
			for successor, passOn := range successors {
				t.Run(way+", from a "+kind+" to "+successor, func(t *testing.T) {
					lab.Run(t, func(t *testing.T, l *lab.Lab) {
						serveStranger(t, l)
						hub := l.Start("hub", partiesOf("a", "erp")+"routes: [{to: erp, "+link+"}]")
						a := hub.As("a")
						a.Send("erp", "expired", "", "Relay-Expires", "1s")
						a.Send("erp", "queued", "", "Relay-Group", "other")
						a.Send("erp", "waiting", "", "Relay-Group", "numbered", "Relay-Sequence", "2")
						a.Await("expired", hop.Failed)
						a.Send("erp", "parked", "")

						passOn(hub)
						change(t, hub)
						hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/expired/discard", "")
						a.Send("erp", "own", "", "Relay-Group", "numbered", "Relay-Sequence", "1")
						a.Await("own", hop.Delivered)
						for _, id := range []string{"queued", "waiting", "parked"} {
							if state := a.Status(id).State; state != hop.Failed {
								t.Errorf("%s is %s", id, state)
							}
						}
					})
				})
			}
		}
	}
}

func TestWebhookThatOutlastsItsPartyGoesOnDelivering(t *testing.T) {
	for _, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, webhook: {url: "http://erp", proxy: none}}]`)
			hub.As("a").Send("erp", "second", "", "Relay-Sequence", "2")
			without(hub, "erp")
			change(t, hub)
			l.Serve("erp", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			hub.As("a").Send("erp", "first", "", "Relay-Sequence", "1")
			hub.As("a").Await("second", hop.Delivered)
		})
	}
}

func TestLaterPartysWebhookGetsNoReplyNoticeOrReplayOfTheEarlierOne(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		serveStranger(t, l)
		l.Serve("earlier", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		hub := l.Start("hub", partiesOf("erp")+"  a: {token: "+lab.Token("a")+`, may_send_to: [erp], notify_delivery: true}
routes: [{to: a, webhook: {url: "http://earlier", proxy: none}}, {to: erp, mailbox: {}}]`)
		erp := hub.As("erp")
		erp.Send("a", "delivered", "", "Relay-Wait", "delivered")
		hub.As("a").Send("erp", "question", "")
		hub.Config.Routes = slices.Concat([]relay.Route{webhookRoute("a", "stranger")}, hub.Config.Routes[1:])
		passOn(hub, "a")

		erp.Collect(1)
		erp.Try(http.MethodPost, "/v1/to/a?id=answer", "", "Relay-In-Reply-To", "question")
		hub.As("admin").Call(http.MethodPost, "/v1/admin/replay", `{"to":"a","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`)
		erp.Send("a", "own", "", "Relay-Wait", "delivered")
		time.Sleep(time.Second)
	})
}
