package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// arriveKeyless has a source bring the records 1, 2 and 3 of one partition, and x of another.
func (n *node) arriveKeyless() {
	n.t.Helper()
	in := func(lane string) func(*link.Submission) { return func(s *link.Submission) { s.Lane = lane } }
	n.arrive(link.FromSource, "in", submission("1", in("topic/0")), submission("2", in("topic/0")), submission("3", in("topic/0")), submission("x", in("topic/1")))
}

func TestRefusedKeylessRecordIsNotOvertakenAndNoneIsRepeated(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		n.arriveKeyless()
		lease := n.pull("b", 10)
		n.ack("b", lease, "1")
		n.want(ids(n.drain("b")))
		n.check(n.Retry(t.Context(), "op", ref("1")))
		n.want(append(ids(lease.Messages[1:]), ids(n.drain("b"))...), "x", "1", "2", "3")
	})
}

func TestKeylessRecordThatIsHandedBackIsNotOvertakenAndNoneIsRepeated(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		n.arriveKeyless()
		lease := n.pull("b", 10)
		_, err := n.Ack(t.Context(), "b", "b", lease.ID, nil, engine.HandBack{Ref: ref("1")})
		n.check(err)
		n.want(ids(n.drain("b")))
		time.Sleep(time.Minute)
		n.want(append(ids(lease.Messages[1:]), ids(n.drain("b"))...), "x", "1", "2", "3")
	})
}
