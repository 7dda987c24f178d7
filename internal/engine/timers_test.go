package engine_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

func TestTimerThatFallsDueDoesNotWaitForAFloodOfOlderOnes(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.NotifyFailure = true })
	run(t, config, func(t *testing.T, n *node) {
		const flood = 500
		request := link.Request{Messages: []link.Submission{submission("other", expiring(5*time.Second))}}
		for _, id := range series("flood%d", flood) {
			request.Messages = append(request.Messages, submission(id, expiring(time.Second)))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		// Work takes no simulated time, so only a stop can put the node behind.
		disk := n.Snapshot()
		n.Close()
		time.Sleep(5 * time.Second)
		n.check(n.restartOn(disk, config))
		time.Sleep(time.Second)
		notices := n.drain("a")
		place := slices.IndexFunc(notices, func(m link.Message) bool { return m.Original == "other" })
		if len(notices) != flood+1 || place > flood/2 {
			t.Errorf("of %d notices, the other message's came at %d", len(notices), place)
		}
	})
}

func TestTimerThatFailsStopsNoOther(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.check(n.submit(numbers("g", 2, 2), numbers("h", 2, 2)))
		ref := store.Ref{From: "a", ID: "g:2"}
		var identity *store.Identity
		n.write(func(tx store.Tx) {
			identity = tx.Identity(ref)
			tx.Forget(ref, identity)
		})
		time.Sleep(10*time.Minute + time.Second)
		if !n.status("h:2").Overdue {
			t.Error("the other gap did not time out")
		}

		n.write(func(tx store.Tx) { tx.PutIdentity(ref, identity) })
		time.Sleep(2 * time.Minute)
		if !n.status("g:2").Overdue {
			t.Error("the gap's timer was not tried again")
		}
	})
}

func TestSenderWithOneLongReleaseDoesNotWaitForAnothersMany(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		var firsts []link.Submission
		for _, group := range series("g%d", 10) {
			n.check(n.submit(numbers(group, 2, 500)))
			firsts = append(firsts, numbers(group, 1, 1)...)
		}
		fromZ := func(s *link.Submission) { s.From = "z" }
		n.check(n.submit(numbers("z", 2, 600, fromZ)))
		n.check(n.submit(firsts, numbers("z", 1, 1, fromZ)))
		synctest.Wait()
		got := n.drain("b")
		if place := slices.Index(ids(got), "z:600"); place > len(got)/2 {
			t.Errorf("the other sender's last message came at %d of %d", place, len(got))
		}
		n.wantNumbers(got, "z", 1, 600)
	})
}

func TestTimerThatFallsDueDoesNotWaitForAFloodThatGoesOn(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.NotifyFailure = true })
	run(t, config, func(t *testing.T, n *node) {
		const flood, gapTimeout = 2000, 10 * time.Minute
		batch := numbers("g", 2, 2)
		for i, id := range series("flood%d", flood) {
			batch = append(batch, submission(id, expiring(gapTimeout-time.Duration(i+1)*time.Millisecond)))
		}
		n.check(n.submit(batch))
		disk := n.Snapshot()
		n.Close()
		time.Sleep(gapTimeout)
		n.check(n.restartOn(disk, config))
		time.Sleep(time.Second)
		notices := n.drain("a")
		place := slices.IndexFunc(notices, func(m link.Message) bool { return m.Original == "g:2" })
		if len(notices) != flood+1 || place > flood/4 {
			t.Errorf("of %d notices, the gap's came at %d", len(notices), place)
		}
	})
}
