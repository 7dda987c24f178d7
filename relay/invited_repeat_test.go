package relay_test

import (
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestRightToOneReplyDeliversNoFlaggedRepeats(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("erp")+"  acme: {token: "+lab.Token("acme")+", duplicates: flag}\n")
		hub.As("erp").Send("acme", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		for _, kind := range []string{"first", "second"} {
			hub.As("acme").Send("erp", "answer", "", "Relay-In-Reply-To", "question", "Relay-Idempotent", "true", "Relay-Type", kind)
		}
		if got := hub.As("erp").Collect(1); len(got) != 1 || got[0].Type != "first" {
			t.Errorf("the caller got %v", idsOf(got))
		}
	})
}
