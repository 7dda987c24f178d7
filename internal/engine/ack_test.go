package engine_test

import (
	"testing"
	"time"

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

func TestKeylessRecordThatIsHandedBackHoldsThoseNotYetLent(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		in := func(lane string) func(*link.Submission) { return func(s *link.Submission) { s.Lane = lane } }
		n.arrive(link.FromSource, "in", submission("1", in("topic/0")), submission("2", in("topic/0")), submission("3", in("topic/0")), submission("x", in("topic/1")))
		_, err := n.Ack(t.Context(), "b", "b", n.pull("b", 2).ID, nil, engine.HandBack{Ref: ref("1")})
		n.check(err)
		n.want(ids(n.drain("b")), "x")
		time.Sleep(time.Minute)
		n.want(ids(n.drain("b")), "1", "3")
	})
}
