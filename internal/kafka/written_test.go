package kafka

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
)

func TestTopicsOfTheLastTransactionOutliveACrashAndStayBounded(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("").start()
		reopen := func() *writtenTopics {
			n.disk = n.snapshot()
			w := &writtenTopics{key: "written", checkpoints: n.start().engine, state: "state"}
			must(t, w.load())
			return w
		}
		w := reopen()
		must(t, w.note(t.Context(), []string{"state", "b"}))
		must(t, w.note(t.Context(), []string{"a", "state"}))
		if w = reopen(); !slices.Equal(w.all(), []string{"a", "b", "state"}) {
			t.Errorf("after two transactions: %q", w.all())
		}
		must(t, w.note(t.Context(), numbered("many", maxNotedTopics)))
		must(t, w.note(t.Context(), []string{"c", "many1"}))
		if w = reopen(); !slices.Equal(w.all(), []string{"c", "many1", "state"}) {
			t.Errorf("after too many topics: %q", w.all())
		}
	})
}

func TestLastTransactionIsFinishedOnATopicThatTheRouteHasLeft(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := crashInDoubt(k, "old", loseReply)
		// kfake skips no marker, so a stranger's transaction stands in for the link's.
		k.begin(records("old", "left open")...)
		repeats := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddPartitionsToTxn}, Topic: "old", Count: -1, Observe: true})
		n.options.Topic = "new"
		n.start().await("c", hop.Delivered)
		n.deliver("orders", "d")
		n.start().deliver("orders", "e")
		if got := repeats.Hits(); got != 1 {
			t.Errorf("the last decision was repeated %d times on the old topic, want once", got)
		}
	})
}
