package salvage

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// deliveredCopies returns a node that has delivered both copies of one message, and the first of those.
func deliveredCopies(t *testing.T) (n *enginetest.Node, first engine.Ref) {
	t.Helper()
	n = enginetest.Start(t, "n", config)
	for _, name := range []string{"x", "y"} {
		subscribe(t, n, engine.SubscriptionRef{Party: "p", Name: name}, "x", engine.Unconstrained)
	}
	send(t, n, 0, 1000)
	lease, err := n.Pull(t.Context(), "x", "x", engine.Pull{Max: 2})
	check(t, err)
	_, err = n.Ack(t.Context(), "x", "x", lease.ID, nil)
	check(t, err)
	return n, engine.Ref{From: "a", ID: lease.Messages[0].ID}
}

// salvagedAfter salvages a node's disk once lose has taken something from it.
func salvagedAfter(t *testing.T, n *enginetest.Node, lose func(store.Tx)) *enginetest.Node {
	t.Helper()
	check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
		lose(store.Write(raw))
		return nil
	}))
	n.Close()
	n, _, _ = salvaged(t, n.Disk)
	check(t, n.Resume(t.Context(), "admin", "mailbox/relay:subscription", nil))
	return n
}

func checkNoCopyIsLeft(t *testing.T, n *enginetest.Node) {
	t.Helper()
	n.Close() // a day passes much faster without it
	time.Sleep(orphanRetention)
	n = enginetest.StartOn(t, n.Disk, "n", config)
	time.Sleep(time.Minute)
	check(t, n.Journal.View(func(raw *journal.Reader) error {
		r, records := store.Read(raw), 0
		for range r.Records("mailbox/x", 0) {
			records++
		}
		if shared := slices.Collect(r.SharedPayloads(0)); records+len(shared) > 0 || r.Backlog("mailbox/x") > 0 {
			t.Errorf("%d records, the payloads %v and a backlog of %d are left", records, shared, r.Backlog("mailbox/x"))
		}
		return nil
	}))
}

func TestSettledCopiesWhoseRetentionIsLostKeepTheirPayloadAndStillGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, first := deliveredCopies(t)
		n = salvagedAfter(t, n, func(tx store.Tx) {
			for retained := range tx.Shelved(store.RecordShelf) {
				tx.Unshelve(retained)
			}
		})
		if m, err := n.Message(first); err != nil {
			t.Error(err)
		} else if data, _ := m.Payload.Bytes(); !bytes.Equal(data, payloadOf(0, 1000)) {
			t.Errorf("the copy holds %.20q", data)
		}
		checkNoCopyIsLeft(t, n)
	})
}

func TestRetainedCopiesWhoseRunIsLostStaySettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, first := deliveredCopies(t)
		n = salvagedAfter(t, n, func(tx store.Tx) {
			tx.Trim(&store.Retained{Queue: "mailbox/x", Spans: []store.Span{{First: 1, Last: 2}}, Stage: store.Settled})
		})
		if status, err := n.Status(first); err != nil || status.State != hop.Delivered {
			t.Errorf("the copy is %s: %v", status.State, err)
		}
		checkNoCopyIsLeft(t, n)
	})
}
