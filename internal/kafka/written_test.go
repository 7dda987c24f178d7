package kafka

import (
	"slices"
	"testing"
)

func TestTopicsOfTheLastTransactionOutliveACrashAndStayBounded(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("").start()
		reopen := func() *writtenTopics {
			n.disk = n.snapshot()
			w := &writtenTopics{key: "written", checkpoints: n.start().engine, configured: []string{"state"}}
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
