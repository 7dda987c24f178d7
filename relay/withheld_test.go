package relay_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPartyThatLostItsRightCannotFreeTheCopiesByNamingAnotherRecipient(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp")+"  agent: {token: "+lab.Token("agent")+", may_read: [erp]}\n")
		const path, own = "/v1/subscriptions/all", `{"recipient":"agent","consumer":{"mailbox":"agent"}}`
		agent := hub.As("agent")
		agent.Call(http.MethodPut, path, `{"recipient":"erp","consumer":{"mailbox":"agent"}}`)
		hub.As("a").Send("erp", "secret", "")
		party := hub.Config.Parties["agent"]
		party.MayRead = nil
		without(hub, "agent")
		hub.Config.Parties["agent"] = party
		hub.Restart()

		if answer := agent.Try(http.MethodPut, path, own); answer.Code != http.StatusConflict {
			t.Errorf("the change got %d", answer.Code)
		}
		if got := agent.Pull(0).Messages; len(got) > 0 {
			t.Errorf("the party got a copy of %s", got[0].Original)
		}
		agent.Call(http.MethodDelete, path+"?waiting=discard", "")
		agent.Call(http.MethodPut, path, own)
	})
}

func TestReplyThatIsTooLargeForTheDiskDoesNotRepeatItsCall(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var calls atomic.Int64
		l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			_, _ = io.WriteString(w, strings.Repeat("x", 13<<20))
		}))
		hub := startSmall(l, "hub", partiesOf("a")+`routes: [{to: shop, webhook: {url: "http://shop", proxy: none}}, {to: a, mailbox: {}}]`)
		status := hub.As("a").Send("shop", "m", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "10s")
		if status.State != hop.Delivered || calls.Load() != 1 || status.Trail[1].Event != "reply-dropped" {
			t.Errorf("after %d calls the message is %s: %v", calls.Load(), status.State, status.Trail)
		}
	})
}
