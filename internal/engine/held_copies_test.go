package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

const copyQuota = 10_000

func withCopyQuota(c *engine.Config) { c.Subscribing.Defaults.Quota = copyQuota }

func sentBy(sender string) func(*link.Submission) {
	return func(s *link.Submission) { s.From = sender }
}

// fillWithHeldCopies sends more than a quota behind a message that expires.
func (n *node) fillWithHeldCopies(sender string) {
	n.send("g/first", sentBy(sender), expiring(time.Second))
	time.Sleep(2 * time.Second)
	for _, text := range series("g/%d", 50) {
		n.send(text, sentBy(sender))
	}
}

func TestOneSendersHeldCopiesLeaveRoomForOtherSenders(t *testing.T) {
	for _, config := range []engine.Config{routed(engine.Mailbox, withCopyQuota), unrouted(withCopyQuota)} {
		run(t, config, func(t *testing.T, n *node) {
			n.subscribe("s", into("x"))
			n.fillWithHeldCopies("late")
			n.powerCut()
			for i := range 20 {
				id := fmt.Sprint("good", i)
				n.send(id)
				n.wantCopies("x", id+"@1")
			}
			if s := n.subscription("s"); s.BacklogBytes > copyQuota+500 || s.OverQuota.Last.From != "late" {
				t.Errorf("it holds %d bytes, and last missed %+v", s.BacklogBytes, s.OverQuota.Last)
			}
			n.verify()
		})
	}
}

func TestHeldCopiesOfManySendersStopAtTwiceTheQuota(t *testing.T) {
	run(t, routed(engine.Mailbox, withCopyQuota), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		for _, sender := range series("late%d", 12) {
			n.fillWithHeldCopies(sender)
		}
		if s := n.subscription("s"); s.BacklogBytes > 2*copyQuota+500 {
			t.Errorf("it holds %d bytes", s.BacklogBytes)
		}
	})
}

func TestCopiesThatOnlyWaitForTheirConsumerStopAtTheQuota(t *testing.T) {
	run(t, routed(engine.Mailbox, withCopyQuota), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		for _, sender := range series("sender%d", 60) {
			n.send("1", sentBy(sender))
		}
		if s := n.subscription("s"); s.BacklogBytes > copyQuota+500 {
			t.Errorf("it holds %d bytes", s.BacklogBytes)
		}
	})
}

func TestOneLargeHeldCopyLeavesRoomForOtherSenders(t *testing.T) {
	run(t, routed(engine.Mailbox, withCopyQuota), func(t *testing.T, n *node) {
		const large = 5 * copyQuota
		n.subscribe("s", into("x"))
		n.send("large", sentBy("late"), n.spool(large), expiring(time.Second))
		time.Sleep(2 * time.Second)
		n.powerCut()
		for _, id := range series("good%d", 3) {
			n.send(id)
			n.wantCopies("x", id+"@1")
		}
		for _, sender := range series("late%d", 12) {
			n.fillWithHeldCopies(sender)
		}
		if s := n.subscription("s"); s.BacklogBytes > large+copyQuota+1000 {
			t.Errorf("it holds %d bytes", s.BacklogBytes)
		}
		n.verify()
	})
}
