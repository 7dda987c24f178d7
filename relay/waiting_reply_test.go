package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// startWithWaitingReply leaves the reply "answer" at the hub, for a caller behind the edge, which is stopped.
func startWithWaitingReply(l *lab.Lab) (hub, edge *lab.Node) {
	const token = "0123456789abcdef"
	hub = l.Start("hub", partiesOf("erp", "acme")+`peers: {edge: {token: `+token+`, may_send_as: [acme], may_send_to: [erp]}}`)
	edge = l.Start("edge", partiesOf("acme")+`peers: {hub: {url: "http://hub", proxy: none, token: `+token+`, may_send_as: [erp], may_send_to: [acme]}}
routes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]`)
	edge.As("acme").Send("erp", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
	edge.As("acme").Await("question", hop.Forwarded)
	edge.Stop()
	// This ends the edge's long poll, which could otherwise be given the reply.
	hub.Restart()
	hub.As("erp").Send("acme", "answer", "secret", "Relay-In-Reply-To", "question")
	return hub, edge
}

func wantAnswerByItsRoute(t *testing.T, hub *lab.Node) {
	t.Helper()
	if state := hub.As("erp").Status("answer").State; state != hop.Failed {
		t.Fatalf("the reply is %s", state)
	}
	hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/erp/answer/retry", "")
	if got := hub.As("acme").Pull(0).Messages; len(got) != 1 {
		t.Errorf("%d replies went by the route", len(got))
	}
}

func TestReplyThatWaitsGoesToNoPeerThatHasSinceLostItsCaller(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub, edge := startWithWaitingReply(l)
				peer := hub.Config.Peers["edge"]
				peer.MaySendAs = []string{"other"}
				hub.Config.Peers = map[string]relay.Peer{"edge": peer}
				change(t, hub)
				edge.Start()
				if got := edge.As("acme").Pull(10 * time.Second).Messages; len(got) > 0 {
					t.Errorf("the peer got %s", got[0].Body)
				}
				wantAnswerByItsRoute(t, hub)
			})
		})
	}
}

func TestReplyForAPeerThatAStartLacksFailsAndWaitsInNoHiddenQueue(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub, _ := startWithWaitingReply(l)
		hub.Config.Peers = nil
		hub.Restart()
		wantAnswerByItsRoute(t, hub)
	})
}

func TestReplyThroughAPeerIsKeptWhateverAnotherRoutesRetention(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub, edge := startWithWaitingReply(l)
		hub.Config.Routes = []relay.Route{
			{To: "telemetry", Mailbox: &relay.MailboxLink{}, Retention: new(time.Second)},
			{To: "*", Mailbox: &relay.MailboxLink{}},
		}
		hub.Restart()
		edge.Start()
		edge.As("acme").Collect(1)
		hub.As("erp").Await("answer", hop.Delivered)
		time.Sleep(time.Hour)
		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/erp/answer/replay", "")
		if got := edge.As("acme").Collect(1); len(got) != 1 {
			t.Errorf("%d replays arrived", len(got))
		}
	})
}
