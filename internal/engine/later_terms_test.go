package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

func (n *node) reloadWith(config engine.Config) error {
	config.MaxPayload = link.MaxInline
	n.check(n.OpenLinks(config))
	finish, err := n.Reconfigure(n.t.Context(), "op", "", config, time.Second)
	if err != nil {
		return err
	}
	return finish(n.t.Context())
}

func gapTerms(timeout time.Duration, skip bool) engine.Config {
	return routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Sequencing.GapTimeout, c.Defaults.SkipGaps = timeout, skip })
}

func TestChangedGapTermsReachTheGapsThatAreOpen(t *testing.T) {
	ways := map[string]func(*node, engine.Config) error{"reload": (*node).reloadWith, "restart": (*node).restartWith}
	for name, c := range map[string]struct {
		before, after time.Duration
		skipped       bool
	}{
		"timed out":         {time.Second, time.Second, true},
		"timeout added":     {0, 6 * time.Second, false},
		"timeout shortened": {time.Hour, 6 * time.Second, false},
		"timeout longer":    {time.Second, 6 * time.Second, false},
	} {
		for way, change := range ways {
			t.Run(name+"/"+way, func(t *testing.T) {
				run(t, gapTerms(c.before, false), func(t *testing.T, n *node) {
					n.send("g/2", numbered(2))
					n.send("g/3", numbered(3))
					time.Sleep(3 * time.Second)
					n.check(change(n, gapTerms(c.after, true)))
					time.Sleep(time.Second)
					if !c.skipped {
						n.want(ids(n.drain("b")))
						time.Sleep(3 * time.Second)
					}
					n.want(ids(n.drain("b")), "2", "3")
					n.verify()
				})
			})
		}
	}
}

func TestReloadReportsNoGapTwiceAndSkipsNoneUnasked(t *testing.T) {
	run(t, gapTerms(time.Second, false), func(t *testing.T, n *node) {
		n.send("g/2", numbered(2))
		for _, config := range []engine.Config{gapTerms(time.Second, false), gapTerms(0, true)} {
			time.Sleep(2 * time.Second)
			n.check(n.reloadWith(config))
		}
		time.Sleep(2 * time.Second)
		n.wantTrail("2", hop.Stored, "stored", "waiting", "overdue:SequenceGap")
	})
}

func TestChangedExpiryReachesCopiesThatNobodyPulls(t *testing.T) {
	for _, before := range []time.Duration{0, time.Hour} {
		run(t, unrouted(), func(t *testing.T, n *node) {
			d := into("x")
			d.Policy.Expiry = store.Duration(before)
			n.subscribe("s", d)
			n.sendAll("g/1", "g/2", "3")
			d.Policy.Expiry = store.Duration(5 * time.Second)
			n.subscribe("s", d)
			n.powerCut()
			time.Sleep(4 * time.Second)
			n.want(n.deadLetters())
			time.Sleep(2 * time.Second)
			if dead := n.deadLetters(); len(dead) != 3 {
				t.Errorf("after an expiry of %s the dead letters are %v", before, dead)
			}
			n.verify()
		})
	}
}

func TestChangesOfExpiryLeaveEachCopyOneTimer(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		d := into("x")
		n.subscribe("s", d)
		n.sendAll("g/1", "g/2", "3")
		for hours := 10; hours > 0; hours-- {
			d.Policy.Expiry = store.Duration(time.Duration(hours) * time.Hour)
			n.subscribe("s", d)
			time.Sleep(time.Second)
		}
		if timers := n.countTimers(store.ExpiryTimer); timers != 3 {
			t.Errorf("three copies have %d timers", timers)
		}
		n.verify()
	})
}

func TestChangedExpiryReachesCopiesBehindADeadLetter(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		d := into("x")
		n.subscribe("s", d)
		n.send("g/1")
		lease := n.pull("x", 1)
		n.ack("x", lease, lease.Messages[0].ID)
		n.send("g/2")
		d.Policy.Expiry = store.Duration(time.Second)
		n.subscribe("s", d)
		time.Sleep(2 * time.Second)
		if dead := n.deadLetters(); len(dead) != 2 {
			t.Errorf("the dead letters are %v", dead)
		}
	})
}

func TestAtomicChangeOfExpirySparesTheCopiesThatWait(t *testing.T) {
	run(t, unrouted(), func(_ *testing.T, n *node) {
		d := atomically(into("x"))
		n.subscribe("s", d)
		n.send("1")
		d.Policy.Expiry = store.Duration(time.Second)
		n.subscribe("s", d)
		time.Sleep(3 * time.Second)
		n.wantCopies("x", "1@1")
	})
}

func TestRangeReplayTakesWhatWentByEarlierRoutesInOrder(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		selection := engine.ReplayRange{To: "b", Since: time.Now(), Until: time.Now().Add(time.Hour), Key: "k"}
		// These are more than one step reads.
		want := series("a%d", 510)
		n.sendAll(want...)
		n.send("g/1")
		n.drain("b")
		n.check(n.reloadWith(routed(engine.Webhook)))
		n.send("g/2")
		n.deliverTo(&receiver{}, time.Second)
		n.check(n.reloadWith(routed(engine.Mailbox)))
		n.send("g/3")
		n.drain("b")
		want = append(want, "1", "2", "3")
		for _, wanted := range []int{len(want), 0} {
			if count, err := n.ReplayRange(t.Context(), "op", selection); count != wanted || err != nil {
				t.Errorf("replayed %d, want %d: %v", count, wanted, err)
			}
		}
		var originals []string
		for _, m := range n.drain("b") {
			originals = append(originals, m.Original)
		}
		n.want(originals, want...)
	})
}

func TestFailedFilterShowsInTheTrailOfItsMessage(t *testing.T) {
	run(t, unrouted(), func(_ *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "body.total > 100"))
		n.send("large", n.spool(link.MaxInline+1))
		n.send("small", carrying(`{"total":5}`))
		n.wantTrail("large", hop.Delivered, "stored", "not-copied:Refused", "delivered")
		n.wantTrail("small", hop.Delivered, "stored", "delivered")
	})
}

func TestChangedReceiptTimeoutReachesTheMessagesThatWait(t *testing.T) {
	within := func(timeout time.Duration) engine.Config {
		return routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.ReceiptTimeout = timeout })
	}
	for _, before := range []time.Duration{0, time.Hour} {
		for _, change := range []func(*node, engine.Config) error{(*node).reloadWith, (*node).restartWith} {
			run(t, within(before), func(_ *testing.T, n *node) {
				n.send("taken")
				n.drain("b")
				n.send("waits")
				time.Sleep(2 * time.Second)
				n.check(change(n, within(6*time.Second)))
				time.Sleep(3 * time.Second)
				n.wantTrail("waits", hop.Stored, "stored")
				time.Sleep(2 * time.Second)
				n.wantTrail("waits", hop.Stored, "stored", "overdue:MissingReceipt")
				n.wantTrail("taken", hop.Delivered, "stored", "delivered")
			})
		}
	}
}
