package relay_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestLongPollDoesNotOutlastItsToken(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		node := l.Start("hub", "parties: {shop: {may_send_to: '*'}, a: {token: first-token-of-party-a}, b: {token: first-token-of-party-b}}")
		poll := func(party string) <-chan string {
			answered := make(chan string, 1)
			go func() {
				request := httptest.NewRequest(http.MethodPost, "/v1/mailboxes/"+party+"/pull?wait=1m", nil)
				request.Header.Set("Authorization", "Bearer first-token-of-party-"+party)
				answer := httptest.NewRecorder()
				node.Handler().ServeHTTP(answer, request)
				answered <- answer.Body.String()
			}()
			return answered
		}
		replace := func(party string, tokens ...relay.Secret) {
			node.Config.Parties = maps.Clone(node.Config.Parties)
			node.Config.Parties[party] = relay.Party{Tokens: tokens}
			if _, err := node.Reconfigure(t.Context(), node.Config); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		ofA, ofB := poll("a"), poll("b")
		synctest.Wait()
		replace("b", "first-token-of-party-b", "second-token-of-party-b")
		replace("a", "second-token-of-party-a")
		for _, to := range []string{"a", "b"} {
			if _, err := node.Send(t.Context(), hop.Envelope{From: "shop", To: to, ID: "for-" + to}, nil); err != nil {
				t.Fatal(err)
			}
		}
		if got := <-ofA; strings.Contains(got, "for-a") {
			t.Errorf("the replaced token was given %s", got)
		}
		if got := <-ofB; !strings.Contains(got, "for-b") {
			t.Errorf("the token that was kept was given %s", got)
		}
	})
}

func TestPeersWaitingPullDoesNotOutlastItsToken(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge := l.Start("edge", "parties: {a: {may_send_to: b}}\npeers: {hub: {token: first-token-of-the-link}}\nroutes: [{to: b, peer: hub}]")
		hub := l.Start("hub", "parties: {b: {}}\npeers: {edge: {url: 'http://edge', token: first-token-of-the-link, may_send_as: a, may_send_to: b}}")
		time.Sleep(time.Second)
		edge.Config.Peers = map[string]relay.Peer{"hub": {Tokens: []relay.Secret{"second-token-of-the-link"}}}
		if _, err := edge.Reconfigure(t.Context(), edge.Config); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if _, err := edge.Send(t.Context(), hop.Envelope{From: "a", To: "b", ID: "after-the-reload"}, nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if stored := hub.As("admin").Call(http.MethodGet, "/v1/admin/messages", ""); strings.Contains(string(stored), "after-the-reload") {
			t.Errorf("the replaced token was given %s", stored)
		}
	})
}
