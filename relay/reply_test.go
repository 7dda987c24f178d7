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
