package relay_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestRepeatedRequestGetsNoOtherMessageThatHasTakenItsReplysID(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "b")+"  erp: {token: "+lab.Token("erp")+", may_send_to: '*', duplicate_window: 1h}\n")
		a, erp := hub.As("a"), hub.As("erp")
		a.Send("erp", "question", "")
		erp.Send("a", "1", "for a", "Relay-In-Reply-To", "question")
		a.Collect(1)
		time.Sleep(2 * time.Hour)
		erp.Send("b", "1", "for b")
		if got := a.Call(http.MethodPost, "/v1/to/erp?id=question&group=g", "", "Relay-Wait", "reply"); strings.Contains(string(got), "for b") {
			t.Errorf("a was given %q", got)
		}
	})
}
