package engine_test

import (
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func TestRefusalOfAKeylessRecordRepeatsNoneThatWasAcknowledgedWithIt(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Sources = map[string]pattern.List{"topic": {"*"}} })
	run(t, config, func(t *testing.T, n *node) {
		request := link.Request{Way: link.FromSource, Name: "topic"}
		for _, id := range []string{"1", "2", "3"} {
			request.Messages = append(request.Messages, submission(id, func(s *link.Submission) { s.Lane = "partition" }))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		n.ack("b", n.pull("b", 2), "1")
		n.want(ids(n.drain("b")))
		n.check(n.Retry(t.Context(), "op", ref("1")))
		n.want(ids(n.drain("b")), "1", "3")
	})
}
