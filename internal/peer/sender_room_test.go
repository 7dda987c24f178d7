package peer_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestDeadLettersForManyRecipientsStopNoOtherSender(t *testing.T) {
	testkit.Bulky(t)
	overLink(t, "pulled", smallQuota, func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.first.Config.Routes = []relay.Route{{To: "*", Peer: "last"}}
		s.first.Restart()
		// These are more full flows than a node can name.
		for round := range 3 {
			for _, to := range numbers(1, 150) {
				s.acme.Send("unknown"+to, fmt.Sprint(round, "-", to), strings.Repeat("x", 9<<10))
				time.Sleep(20 * time.Millisecond)
			}
		}
		expectToPass(t, s.globex, s.erp, "erp")
	})
}

func TestUncollectedRepliesStopNoOtherSender(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var serving atomic.Bool
		l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !serving.Load():
				w.WriteHeader(http.StatusServiceUnavailable)
			case r.Header.Get("Relay-From") == "acme":
				_, _ = w.Write(make([]byte, 1_000_000))
			default:
				_, _ = io.WriteString(w, "price")
			}
		}))
		edge := l.Start("edge", fmt.Sprintf(`
parties: {acme: {token: %s, may_send_to: [shop]}, globex: {token: %s, may_send_to: [shop]}}
peers: {hub: {token: %s, may_send_as: [shop], may_send_to: ['*'], quota: 1MiB}}
routes: [{to: shop, peer: hub}, {to: '*', mailbox: {}}]`, lab.Token("acme"), lab.Token("globex"), linkToken))
		l.Start("hub", `
peers: {edge: {url: 'http://edge', `+trusted+`, quota: 1MiB}}
routes: [{to: shop, webhook: {url: 'http://shop', proxy: none, concurrency: 1}}]`)
		acme := edge.As("acme")
		for _, id := range numbers(1, 80) {
			acme.Send("shop", id, "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "10ms")
		}
		serving.Store(true)
		acme.Await("80", hop.Delivered)
		acme.Send("shop", "further", "")
		for range 3 {
			reply := edge.As("globex").Call(http.MethodPost, "/v1/to/shop", "", "Relay-Wait", "reply")
			equal(t, "the other sender's reply", string(reply), "price")
		}
		equal(t, "the further request", acme.Status("further").State, hop.Stored)
	})
}
