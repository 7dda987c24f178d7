package salvage

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func subscribe(t *testing.T, n *enginetest.Node, ref engine.SubscriptionRef, mailbox, continuity string) {
	t.Helper()
	_, _, err := n.Subscribe(t.Context(), engine.SubscriptionChange{SubscriptionRef: ref}, engine.Definition{
		Recipient: "b", Consumer: link.Consumer{Mailbox: mailbox}, Continuity: engine.Continuity{engine.AllDefault: continuity},
	})
	check(t, err)
}

func TestCopiesOutliveTheirSubscriptionsRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := enginetest.Start(t, "n", config)
		for i, mailbox := range []string{"x", "x", "y", "y", "y", "z"} {
			subscribe(t, n, engine.SubscriptionRef{Party: "p", Name: "s"}, mailbox, engine.Atomic)
			send(t, n, i, 0)
		}
		if _, summary, findings := salvaged(t, n.Snapshot()); !summary.Sound() {
			t.Fatalf("a sound store has %+v", findings)
		}

		check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
			tx := store.Write(raw)
			for _, s := range tx.Subscriptions("") {
				tx.DeleteSubscription(s)
			}
			return nil
		}))
		n, summary, _ := salvaged(t, n.Snapshot())
		if summary.Findings[Unreadable] != 1 {
			t.Errorf("%+v", summary)
		}
		standIn := engine.SubscriptionRef{Party: engine.Operator, Name: "salvaged-1"}
		subscribe(t, n, standIn, "found", engine.Unconstrained)
		_, err := n.PauseSubscription(t.Context(), engine.SubscriptionChange{SubscriptionRef: standIn}, false)
		check(t, err)
		check(t, n.Resume(t.Context(), "admin", "mailbox/relay:subscription", nil))
		lease, err := n.Pull(t.Context(), "found", "found", engine.Pull{Max: 100})
		check(t, err)
		var originals []string
		for _, m := range lease.Messages {
			originals = append(originals, m.Original)
		}
		for i := range 3 {
			if first := slices.Index(originals, idOf(i)); first < 0 || slices.Index(originals, idOf(i+3)) < first {
				t.Errorf("got %v", originals)
			}
		}
	})
}
