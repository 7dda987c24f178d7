package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestLinkWhoseSettingsAreReplacedGetsNothingThatCameAfterTheReload(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("hook", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if to := r.Header.Get("Relay-To"); r.URL.Path != "/"+to {
				t.Errorf("a message for %s went to %s", to, r.URL.Path)
			}
		}))
		n := l.Start("hub", "parties: {a: {may_send_to: [\"*\"]}}\nroutes: [{name: out, to: first, webhook: {url: 'http://hook/first', proxy: none}}]")
		for round := range 30 {
			to, config := fmt.Sprint("r", round), n.Config
			config.Routes = []relay.Route{{Name: "out", To: to, Webhook: &relay.WebhookLink{URL: relay.Secret("http://hook/" + to), Proxy: "none"}}}
			var senders sync.WaitGroup
			for range 4 {
				senders.Go(func() {
					for t.Context().Err() == nil {
						if _, err := n.Send(t.Context(), hop.Envelope{From: "a", To: to}, strings.NewReader("x")); err == nil {
							return
						}
					}
				})
			}
			if _, err := n.Reconfigure(t.Context(), config); err != nil {
				t.Fatal(err)
			}
			senders.Wait()
			synctest.Wait()
		}
	})
}
