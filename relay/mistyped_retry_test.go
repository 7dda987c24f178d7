package relay_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestRetryMakesNoMistypedRecipientValid(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		trusted := "token: " + lab.Token("link") + ", may_send_as: [a], may_send_to: ['*']"
		hub := l.Start("hub", partiesOf("erp")+`
  audit: {may_read: ["*"]}
routes: [{to: "*", mailbox: {}}]
peers: {edge: {`+trusted+`}}`)
		edge := l.Start("edge", partiesOf("a", "b")+`routes: [{to: "*", peer: hub}]
peers: {hub: {url: "http://hub", `+trusted+`}}`)
		// The hub keeps the second under an alias, because the edge may not send as b.
		for _, sender := range []string{"a", "b"} {
			edge.As(sender).Send("epr", "order", "")
			edge.As(sender).Await("order", hop.Failed)
		}
		peer := hub.Config.Peers["edge"]
		peer.MaySendAs = []string{"a", "b"}
		hub.Config.Peers["edge"] = peer
		hub.Restart()
		dead := hub.DeadLetters()
		if len(dead) != 2 {
			t.Fatalf("there are %d dead letters", len(dead))
		}
		for _, letter := range dead {
			answer := hub.As("admin").Try(http.MethodPost, "/v1/admin/messages/"+letter.From+"/"+letter.ID+"/retry", "")
			if !strings.Contains(answer.Body.String(), "no party is named") || answer.Code < 400 {
				t.Errorf("the retry of %s's message: %d %.200s", letter.From, answer.Code, answer.Body)
			}
		}
		if left := len(hub.DeadLetters()); left != 2 {
			t.Errorf("%d dead letters are left", left)
		}
	})
}
