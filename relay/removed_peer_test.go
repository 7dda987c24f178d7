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

func TestWhatARemovedPeerWasSentDoesNotGoToALaterOne(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				far := l.Start("far", partiesOf("erp")+"peers: {hub: {token: the-token-of-the-link, may_send_as: a, may_send_to: '*'}}")
				hub := l.Start("hub", partiesOf("a")+`peers: {far: {url: "http://far", token: the-token-of-the-link}}
routes: [{to: erp, peer: far}]`)
				hub.As("a").Send("erp", "secret", "")
				hub.As("a").Await("secret", hop.Forwarded)

				peers := hub.Config.Peers
				hub.Config.Peers, hub.Config.Routes = nil, nil
				change(t, hub)

				far.Wipe()
				hub.Config.Peers, hub.Config.Routes = peers, []relay.Route{{To: "shop", Peer: "far"}}
				change(t, hub)
				hub.As("a").Send("shop", "own", "")
				time.Sleep(time.Minute)
				if stored := string(far.As("admin").Call(http.MethodGet, "/v1/admin/messages", "")); strings.Contains(stored, `"secret"`) || !strings.Contains(stored, "shop") {
					t.Errorf("the later peer has %s", stored)
				}
				if state := hub.As("a").Status("secret").State; state != hop.Failed {
					t.Errorf("the earlier peer's message is %s", state)
				}
			})
		})
	}
}
