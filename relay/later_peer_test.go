package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestReplyGoesBackToNoPeerThatHasLostTheRightToSpeakForItsCaller(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const token = "0123456789abcdef"
		hub := l.Start("hub", partiesOf("erp", "acme")+`peers: {edge: {token: `+token+`, may_send_as: [acme], may_send_to: [erp]}}`)
		edge := l.Start("edge", partiesOf("acme")+`peers: {hub: {url: "http://hub", proxy: none, token: `+token+`, may_send_as: [erp], may_send_to: [acme]}}
routes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]`)
		edge.As("acme").Send("erp", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		peer := hub.Config.Peers["edge"]
		peer.MaySendAs = []string{"other"}
		hub.Config.Peers = map[string]relay.Peer{"edge": peer}
		waysToChange["reload"](t, hub)

		hub.As("erp").Call(http.MethodPost, "/v1/to/acme", "secret", "Relay-In-Reply-To", "question")
		if got := edge.As("acme").Pull(10 * time.Second).Messages; len(got) > 0 {
			t.Errorf("the peer got %s", got[0].Body)
		}
		if got := hub.As("acme").Pull(0).Messages; len(got) != 1 {
			t.Errorf("%d replies went by the route", len(got))
		}
	})
}
