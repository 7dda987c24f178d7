package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// manyHeld is more groups than a sender may have tried again within the first wait, of a second.
const manyHeld = 2500

func (n *node) sendManyFrom(sender string) {
	n.t.Helper()
	var request link.Request
	for _, id := range series("many%d", manyHeld) {
		request.Messages = append(request.Messages, submission(id, func(s *link.Submission) { s.From = sender }))
	}
	_, err := n.Accept(n.t.Context(), request)
	n.check(err)
}

func (n *node) putOffEverything(s link.Stream) {
	n.t.Helper()
	for batch := n.next(s, 500); len(batch) > 0; batch = n.next(s, 500) {
		var numbers []uint64
		for _, m := range batch {
			numbers = append(numbers, m.Number)
		}
		n.check(s.PutOff(n.t.Context(), numbers, "no leader"))
	}
}

func TestAnotherSendersDeadLettersDelayNoRetry(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		n.sendManyFrom("other")
		s := n.resume(engine.Kafka, 0)
		refuseAll := link.Limit{Messages: 500, Bytes: 1 << 20, Refuse: func(*link.Message) *hop.Error { return hop.Errorf(hop.Refused, "no") }}
		for n.link("kafka/b").Backlog > 0 {
			_, err := s.Next(t.Context(), refuseAll)
			n.check(err)
		}
		n.send("1")
		n.putOffEverything(s)
		time.Sleep(1500 * time.Millisecond)
		n.want(n.flush(s), "1")
	})
}

func TestManyRetriesAreSpreadOutAndDelayNoOtherSenders(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		n.sendManyFrom("other")
		n.send("1")
		s := n.resume(engine.Kafka, 0)
		n.putOffEverything(s)
		time.Sleep(1500 * time.Millisecond)
		if retried := n.flush(s); len(retried) >= manyHeld {
			t.Errorf("%d messages were tried again at once", len(retried))
		}
		if state := n.status("1").State; state != hop.Delivered {
			t.Errorf("the other sender's message is %s", state)
		}
	})
}
