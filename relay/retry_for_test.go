package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestMessageThatWaitsForTheEndOfItsRetriesFollowsANewRoute(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("erp", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusInternalServerError)
		}))
		hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, retry: {for: 10m}, webhook: {url: "http://erp", proxy: none}}]`)
		hub.As("a").Send("erp", "m", "tea")
		time.Sleep(time.Minute)
		hub.Config.Routes = []relay.Route{{To: "erp", Mailbox: &relay.MailboxLink{}}}
		waysToChange["reload"](t, hub)
		time.Sleep(10 * time.Minute)
		hub.As("erp").Collect(1)
		hub.As("a").Await("m", hop.Delivered)
	})
}
