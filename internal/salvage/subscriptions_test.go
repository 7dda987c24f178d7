package salvage

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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

func TestCopiesWhoseSharedPayloadIsGoneAreNeverDeliveredAndSpareTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := enginetest.Start(t, "n", config)
		for _, name := range []string{"x", "y"} {
			subscribe(t, n, engine.SubscriptionRef{Party: "p", Name: name}, name, engine.Unconstrained)
		}
		send(t, n, 0, 1000)
		send(t, n, 1, 1000)
		check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
			tx := store.Write(raw)
			tx.DeleteShared(store.Span{First: 1, Last: 1})
			tx.SetCount(store.SharedReferences(2), 1)
			tx.SetCount(store.SharedNumbers, 0)
			return nil
		}))
		n, summary, findings := salvaged(t, n.Snapshot())
		if summary.Findings[Spoilt] != 2 || summary.Findings[Mended] != 2 {
			t.Errorf("%+v", findings)
		}
		send(t, n, 2, 1000)
		check(t, n.Resume(t.Context(), "admin", "mailbox/relay:subscription", nil))
		for _, mailbox := range []string{"x", "y"} {
			lease, err := n.Pull(t.Context(), mailbox, mailbox, engine.Pull{Max: 100})
			check(t, err)
			if len(lease.Messages) != 2 || lease.Messages[0].Original != idOf(1) || lease.Messages[1].Original != idOf(2) {
				t.Fatalf("%s got %+v", mailbox, lease.Messages)
			}
			_, err = n.Ack(t.Context(), mailbox, mailbox, lease.ID, nil)
			check(t, err)
			time.Sleep(2 * time.Hour)
		}
	})
}

func TestMessagesThatASubscriptionHasYetToJudgeOutliveASalvage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, proceed := config, make(chan struct{})
		stuck.Subscribing.Compile = func(string) (link.Filter, error) {
			var ran atomic.Bool
			return func(c *link.Candidate) (bool, error) {
				if ran.Swap(true) {
					<-proceed
				}
				c.Cost += 50_000
				return false, nil
			}, nil
		}
		n := enginetest.Start(t, "n", stuck)
		ref := engine.SubscriptionRef{Party: "p", Name: "s"}
		_, _, err := n.Subscribe(t.Context(), engine.SubscriptionChange{SubscriptionRef: ref},
			engine.Definition{Recipient: "b", Filter: "true", Consumer: link.Consumer{Mailbox: "x"}})
		check(t, err)
		for i, size := range []int{0, 0, 0, 1000, 2 << 20} {
			send(t, n, i, size)
		}
		sound := n.Snapshot()
		check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
			store.Write(raw).DeleteUncopied(store.Uncopied{To: "b", Number: 2})
			return nil
		}))
		damaged := n.Snapshot()
		close(proceed)

		n, summary, findings := salvaged(t, sound)
		synctest.Wait()
		if s, err := n.Subscription(ref); !summary.Sound() || err != nil || s.Copied != 4 {
			t.Errorf("a sound store has %+v, and then %+v, %v", findings, s, err)
		}
		if _, summary, findings := salvaged(t, n.Snapshot()); !summary.Sound() {
			t.Errorf("once the copies are made, the store has %+v", findings)
		}
		n, _, _ = salvaged(t, damaged)
		synctest.Wait()
		if s, err := n.Subscription(ref); err != nil || s.Copied != 3 || s.FilterFailures.Count != 1 {
			t.Errorf("with one message lost: %+v, %v", s, err)
		}
	})
}
