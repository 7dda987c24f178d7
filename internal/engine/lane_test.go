package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestLaneWaitsForAFailedMessageAndForAReceipt(t *testing.T) {
	run(t, routed(engine.AS4, withWaysIn), func(t *testing.T, n *node) {
		inLane := func(s *link.Submission) { s.Lane = "topic/0" }
		n.arrive(link.FromSource, "in", submission("1", inLane), submission("2", inLane), submission("3", inLane))
		var calls []string
		r := &receiver{kind: engine.AS4}
		r.answers(func(m *link.Message) link.Result {
			calls = append(calls, m.ID)
			if len(calls) == 1 {
				return link.Result{Verdict: link.Retry}
			}
			return link.Result{Verdict: link.Sent, RetryAfter: 10 * time.Hour}
		})
		n.deliverTo(r, time.Minute)
		n.want(calls, "1", "1")
		n.check(n.Answer(t.Context(), engine.Ref{From: submission("1").From, ID: "1"}, link.Result{Verdict: link.Done}))
		n.deliverTo(r, time.Minute)
		n.want(calls, "1", "1", "2")
		n.verify()
	})
}
