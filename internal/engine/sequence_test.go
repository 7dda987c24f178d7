package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestNumberedMessagesAreDeliveredInSequence(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		// More than one change releases.
		want := series("%d", 1200)
		for i := len(want) - 1; i > 0; i-- {
			n.send("g/"+want[i], numbered(uint64(i+1)), func(s *link.Submission) { s.Last, s.Conversation = i == len(want)-1, strconv.Itoa(i%3) })
		}
		n.want(ids(n.drain("b")))
		n.wantTrail("7", hop.Stored, "stored", "waiting")
		n.send("g/0", numbered(1))
		n.powerCut()
		time.Sleep(time.Second)
		n.want(ids(n.drain("b")), want...)
		_, err := n.try("g/again", numbered(5))
		n.refused(err, hop.SequenceConflict)
		_, err = n.try("g/beyond", numbered(1201))
		n.refused(err, hop.GroupClosed)
		if first, again := n.send("h/", numbered(1)), n.send("h/", numbered(1)); first.ID != "b:h:1" || !again.Duplicate {
			t.Errorf("without an id: %+v, then %+v", first, again)
		}
	})
}

func TestGapIsReportedOnceAndSkippedOnlyByAnOperator(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.NotifyFailure, c.Defaults.Sequencing.MaxWaiting = true, 2 })
	run(t, config, func(t *testing.T, n *node) {
		n.send("g/3", numbered(3))
		n.send("g/5", numbered(5))
		_, err := n.try("g/6", numbered(6))
		n.refused(err, hop.GroupFull)
		time.Sleep(9 * time.Minute)
		n.want(ids(n.drain("a")))
		n.powerCut()
		time.Sleep(time.Hour)
		if notices := n.drain("a"); len(notices) != 1 || notices[0].Type != "relay.overdue" || notices[0].Original != "3" {
			t.Errorf("notices %+v", notices)
		}
		n.want(ids(n.drain("b")))
		if gaps, _ := n.Gaps(engine.Paging{}); len(gaps.Items) != 1 || gaps.Items[0].Missing != 1 || !gaps.Items[0].TimedOut {
			t.Errorf("gaps %+v", gaps)
		}
		group := engine.GroupRef{From: "a", To: "b", Group: "g"}
		n.check(n.SkipGap(t.Context(), "op", group, 1))
		n.refused(n.SkipGap(t.Context(), "op", group, 1), hop.Conflict)
		n.want(ids(n.drain("b")), "3")
		n.wantTrail("3", hop.Delivered, "stored", "overdue:SequenceGap", "gap-skipped:SequenceGap", "sequenced", "delivered")
		_, err = n.try("g/2", numbered(2))
		n.refused(err, hop.SequenceConflict)
		n.send("g/4", numbered(4))
		n.want(ids(n.drain("b")), "4", "5")
	})
}

func TestAgreementCanSkipGaps(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.SkipGaps = true }), func(t *testing.T, n *node) {
		n.send("g/2", numbered(2))
		n.send("g/4", numbered(4))
		for _, want := range []string{"2", "4"} {
			time.Sleep(10*time.Minute + time.Second)
			n.want(ids(n.drain("b")), want)
		}
		if actions, _ := n.Actions(engine.Paging{}); len(actions.Items) != 2 || actions.Items[0].Actor != "agreement" {
			t.Errorf("actions %+v", actions)
		}
	})
}

func TestIdleGroupIsClosedAndForgottenOnlyAfterTheWindow(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) {
		c.Defaults.Window.Time, c.Defaults.Sequencing.Idle = 10*time.Minute, time.Minute
	})
	run(t, config, func(_ *testing.T, n *node) {
		n.send("g/1", numbered(1))
		n.drain("b")
		time.Sleep(10*time.Minute + time.Second)
		_, err := n.try("g/2", numbered(2))
		n.refused(err, hop.GroupClosed)
		_, err = n.try("g/1", numbered(1))
		n.refused(err, hop.SequenceConflict)
		time.Sleep(5 * time.Minute)
		n.send("g/new", numbered(1))
		n.want(ids(n.drain("b")), "new")
	})
}
