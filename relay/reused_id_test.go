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

func TestRightToOneReplyDoesNotComeBackWhenItsIDIsForgotten(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a")+"  erp: {token: "+lab.Token("erp")+", duplicate_window: 1m}")
		hub.As("a").Send("erp", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		for range 2 {
			hub.As("erp").Send("a", "answer", "first", "Relay-In-Reply-To", "question")
		}
		hub.As("a").Collect(1)
		time.Sleep(time.Minute)
		if got := hub.As("erp").Try(http.MethodPost, "/v1/to/a?id=answer", "second", "Relay-In-Reply-To", "question"); got.Code != http.StatusForbidden {
			t.Errorf("a second reply got %d %s", got.Code, got.Body)
		}
	})
}
