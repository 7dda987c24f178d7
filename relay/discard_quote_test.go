package relay_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestDiscardScrubsWhatAFiltersErrorHasQuoted(t *testing.T) {
	const secret = "9f27c1b04ad85e63"
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		erp := hub.As("erp")
		erp.Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"erp","filter":"body.prices[body.customer] > 1","consumer":{"mailbox":"erp"}}`)
		hub.As("a").Send("erp", "1", `{"customer":"`+secret+`","prices":{}}`)
		hub.As("a").Send("erp", "2", `{"customer":"still-kept","prices":{}}`)
		if status := erp.Call(http.MethodGet, "/v1/subscriptions/s", ""); !strings.Contains(string(status), secret) {
			t.Fatalf("nothing is quoted in %s", status)
		}
		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/1/discard", "")
		if status := string(erp.Call(http.MethodGet, "/v1/subscriptions/s", "")); strings.Contains(status, secret) || !strings.Contains(status, "still-kept") {
			t.Fatalf("after the discard: %s", status)
		}
		l.Await("the quote to leave the files", func() bool { return len(hub.FilesWith([]byte(secret))) == 0 })
	})
}
