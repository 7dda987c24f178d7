package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func startWithUnretainedRoute(l *lab.Lab) *lab.Node {
	return l.Start("hub", fmt.Sprintf(`
parties:
  shop: {token: %s, may_send_to: [secret, other]}
  audit: {token: %s, may_read: [secret, other]}
routes: [{to: secret, mailbox: {}, retention: 0}, {to: "*", mailbox: {}}]`, lab.Token("shop"), lab.Token("audit")))
}

func TestCopyKeepsTheRetentionOfTheRecipientThatItWasMadeFor(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startWithUnretainedRoute(l)
		for i, to := range []string{"other", "secret", "other"} {
			n.As("audit").Call("PUT", "/v1/subscriptions/s", `{"recipient":"`+to+`","consumer":{"mailbox":"audit"}}`)
			n.As("shop").Send(to, fmt.Sprint(i), to)
		}
		copies := n.As("audit").Collect(3)
		isKept := func(letter lab.Letter) bool {
			return n.As("admin").Try("GET", "/v1/admin/messages/shop/"+letter.ID+"/payload", "").Code == http.StatusOK
		}
		for _, letter := range copies {
			if string(letter.Body) == "secret" {
				l.Await("the secret's copy to go", func() bool { return !isKept(letter) })
			}
		}
		for _, letter := range copies {
			if string(letter.Body) == "other" && !isKept(letter) {
				t.Error("a copy for the other recipient is gone too")
			}
		}
	})
}

func TestFiltersErrorKeepsNoTextOfAPayloadThatIsNotRetained(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startWithUnretainedRoute(l)
		for to, wantQuoted := range map[string]bool{"secret": false, "other": true} {
			path := "/v1/subscriptions/" + to
			n.As("audit").Call("PUT", path, `{"recipient":"`+to+`","filter":"timestamp(body.card) > timestamp(0)","consumer":{"mailbox":"audit"}}`)
			n.As("shop").Send(to, to, `{"card":"Q4111zx9"}`)
			var shown string
			l.Await("the filter to fail", func() bool {
				shown = string(n.As("audit").Call("GET", path, ""))
				return strings.Contains(shown, `"reason"`)
			})
			if strings.Contains(shown, "Q4111zx9") != wantQuoted {
				t.Errorf("%s shows %s", to, shown)
			}
		}
	})
}
