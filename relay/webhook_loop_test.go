package relay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

// postsTo is a route whose webhook sends as a to a recipient at a node.
func postsTo(to, node, next string) string {
	return fmt.Sprintf(`{to: %s, retry: {attempts: 1}, webhook: {url: "http://%s/v1/to/%s", proxy: none, headers: {Authorization: "Bearer %s"}}}`,
		to, node, next, lab.Token("a"))
}

func TestWebhooksThatLeadInACircleEndInADeadLetter(t *testing.T) {
	for name, c := range map[string]struct {
		routes       string
		wantMessages int
	}{
		"straight back":             {postsTo("x", "hub", "x"), 17},
		"through another recipient": {postsTo("x", "hub", "y") + "," + postsTo("y", "hub", "x"), 17},
		"through another node":      {postsTo("x", "far", "x"), 9},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Start("far", partiesOf("a", "b")+"routes: ["+postsTo("x", "hub", "x")+"]")
				hub := l.Start("hub", partiesOf("a", "b")+"routes: ["+c.routes+"]")
				// A loop that takes no time would never let the clock go on.
				hub.Throttle(10_000)
				hub.As("a").Send("x", "m", "tea")
				time.Sleep(20 * time.Second)
				all := lab.Get[struct{ Messages []engine.Status }](hub.As("admin"), "/v1/admin/messages").Messages
				dead := hub.DeadLetters()
				if len(all) != c.wantMessages || len(dead) != 1 {
					t.Fatalf("there are %d messages, and %d dead letters", len(all), len(dead))
				}
				if trail := fmt.Sprint(dead[0].Trail); !strings.Contains(trail, "422") {
					t.Errorf("the trail is %s", trail)
				}
			})
		})
	}
}

func TestWebhookMayPassAMessageToAnotherRecipientOfItsNode(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "b")+"routes: ["+postsTo("x", "hub", "b")+", {to: b, mailbox: {}}]")
		hub.As("a").Send("x", "m", "tea")
		hub.As("a").Await("m", hop.Delivered)
		if got := hub.As("b").Collect(1); len(got) != 1 {
			t.Errorf("b got %v", idsOf(got))
		}
	})
}
