package relay_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestCallerWithoutARouteGetsItsReplyAgain(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("pricing", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "42") }))
		hub := l.Start("hub", partiesOf("a")+`routes: [{to: pricing, webhook: {url: "http://pricing", proxy: none}}]`)
		for attempt := range 2 {
			answer := hub.As("a").Try(http.MethodPost, "/v1/to/pricing?id=ask", "", "Relay-Wait", "reply")
			if answer.Code != http.StatusOK || answer.Body.String() != "42" {
				t.Errorf("attempt %d: %d %s", attempt+1, answer.Code, answer.Body)
			}
			time.Sleep(10 * time.Second)
		}
	})
}

func TestCallerThatNeverReadItsReplyGetsItAgainWithRetentionZero(t *testing.T) {
	const reply = "a price that only the caller is to know"
	for name, meanwhile := range map[string]func(*lab.Node){
		"nothing changes": func(*lab.Node) {},
		"the shelf is sorted anew": func(hub *lab.Node) {
			hub.Config.Routes[0].Retention = new(time.Minute)
			hub.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Serve("pricing", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, reply) }))
				hub := l.Start("hub", partiesOf("a")+"retention: 0\n"+`routes: [{to: pricing, webhook: {url: "http://pricing", proxy: none}}, {to: a, mailbox: {}}]`)
				// The node cannot tell an answer that was written from one that was read.
				hub.As("a").Call(http.MethodPost, "/v1/to/pricing?id=ask", "", "Relay-Wait", "reply")
				meanwhile(hub)
				time.Sleep(59 * time.Minute)
				answer := hub.As("a").Try(http.MethodPost, "/v1/to/pricing?id=ask", "", "Relay-Wait", "reply")
				if answer.Code != http.StatusOK || answer.Body.String() != reply {
					t.Errorf("the repeat got %d %s", answer.Code, answer.Body)
				}
				if got := hub.As("a").Pull(0).Messages; len(got) > 0 {
					t.Error("the reply is in the mailbox too")
				}
				time.Sleep(2 * time.Minute)
				if files := hub.FilesWith([]byte(reply)); len(files) > 0 {
					t.Errorf("after an hour the reply can still be read in %v", files)
				}
			})
		})
	}
}
