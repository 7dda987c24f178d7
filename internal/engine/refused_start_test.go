package engine_test

import (
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestStartThatIsRefusedLeavesThePauseAfterARestoreToTheNext(t *testing.T) {
	run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
		n.send("1")
		n.check(n.Journal.Update(t.Context(), func(tx *journal.Tx) error {
			store.Write(tx).SetCount(store.PauseLinks, store.PauseRestored)
			return nil
		}))
		disk := n.Snapshot()
		if n.restartOn(disk, engine.Config{}) == nil {
			t.Fatal("the node started without a route for its backlog")
		}
		n.check(n.restartOn(disk, routed(engine.Webhook)))
		if health := n.link("webhook/b").Health; health != engine.Stopped {
			t.Errorf("the link is %s", health)
		}
	})
}
