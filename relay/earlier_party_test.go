package relay_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

const allOfErp = `{"to":"erp","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`

func TestLaterPartyLearnsNothingFromAReplayOfWhatTheEarlierOneSent(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("erp")+"  a: {token: "+lab.Token("a")+", may_send_to: [erp], notify_delivery: true}")
		a, erp, admin := hub.As("a"), hub.As("erp"), hub.As("admin")
		a.Send("erp", "question", "")
		erp.Collect(1)
		passOn(hub, "a")

		admin.Call(http.MethodPost, "/v1/admin/replay", allOfErp)
		first := erp.Collect(1)[0].ID
		admin.Call(http.MethodPost, "/v1/admin/messages/a/"+first+"/replay", "")
		for _, replay := range []string{first, erp.Collect(1)[0].ID} {
			erp.Try(http.MethodPost, "/v1/to/a", "secret", "Relay-In-Reply-To", replay)
			if got := a.Try(http.MethodGet, "/v1/messages/"+replay, ""); got.Code != http.StatusNotFound {
				t.Errorf("the later party is shown %s", got.Body)
			}
		}
		if list := string(a.Call(http.MethodGet, "/v1/messages", "")); strings.Contains(list, "replay") {
			t.Errorf("the later party is shown %s", list)
		}
		for _, letter := range a.Pull(0).Messages {
			t.Errorf("the later party got %s", letter.Body)
		}
	})
}

func TestBacklogOfALinkThatOutlastedItsPartyDoesNotGoToALaterOne(t *testing.T) {
	successors := map[string]relay.Route{"webhook": webhookRoute("erp", "stranger"), "mailbox": {To: "erp", Mailbox: &relay.MailboxLink{}}}
	for way, change := range waysToChange {
		for kind, route := range successors {
			t.Run(way+", "+kind, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					serveStranger(t, l)
					hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, webhook: {url: "http://away", proxy: none}}]`)
					a := hub.As("a")
					a.Send("erp", "queued", "", "Relay-Group", "other")
					restore := without(hub, "erp")
					change(t, hub)

					restore()
					hub.Config.Routes = []relay.Route{route}
					change(t, hub)
					if state := a.Status("queued").State; state != hop.Failed {
						t.Errorf("what waited for the earlier party is %s", state)
					}
					a.Send("erp", "own", "")
					change(t, hub)
					if state := a.Status("own").State; state == hop.Failed {
						t.Error("the later party's own message has failed")
					}
				})
			})
		}
	}
}

func TestReplayOfASpanTakesNothingFromAnEarlierPartysLinkToAnother(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		serveStranger(t, l)
		l.Serve("earlier", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, webhook: {url: "http://earlier", proxy: none}}]`)
		hub.As("a").Send("erp", "secret", "", "Relay-Wait", "delivered")
		without(hub, "erp")
		hub.Config.Routes = []relay.Route{webhookRoute("*", "stranger")}
		hub.Restart()
		time.Sleep(time.Second)

		hub.As("admin").Call(http.MethodPost, "/v1/admin/replay", allOfErp)
		hub.As("a").Send("erp", "own", "")
		hub.As("a").Await("own", hop.Delivered)
	})
}
