package relay_test

import (
	"net/http"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestLaterPartyMayAnswerOnlyARequestThatItWasGiven(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a")+"  erp: {token: "+lab.Token("erp")+"}\n")
		hub.As("a").Send("erp", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		passOn(hub, "erp")
		if answer := hub.As("erp").Try(http.MethodPost, "/v1/to/a", "", "Relay-In-Reply-To", "question"); answer.Code != http.StatusForbidden {
			t.Fatalf("the later party's reply got %d", answer.Code)
		}
		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/question/retry", "")
		hub.As("erp").Send("a", "answer", "", "Relay-In-Reply-To", "question")
	})
}
