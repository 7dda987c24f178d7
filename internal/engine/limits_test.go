package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func wantingReply(s *link.Submission) { s.ReplyWanted = true }

func TestWideGapIsNoWayRoundTheQuotaAndStillCloses(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(1000)), func(t *testing.T, n *node) {
		const last = 50
		n.send(fmt.Sprint("g/", last), numbered(last))
		delivered := 0
		for number := uint64(1); number < last; number++ {
			if _, err := n.try(fmt.Sprint("g/", number), numbered(number)); err != nil {
				n.refused(err, hop.QuotaExceeded)
				delivered += len(n.drain("b"))
				n.send(fmt.Sprint("g/", number), numbered(number))
			}
			if backlog := n.link("mailbox/b").Backlog; backlog > 10 {
				t.Fatalf("%d messages are queued under a quota that holds 3", backlog)
			}
		}
		if delivered += len(n.drain("b")); delivered != last {
			t.Errorf("%d were delivered", delivered)
		}
	})
}

func TestUncollectedReplyCountsAgainstWhoeverAskedForIt(t *testing.T) {
	run(t, routed(engine.Webhook, withQuota(1000)), func(_ *testing.T, n *node) {
		n.send("question", wantingReply)
		n.deliverTo(&receiver{answer: func(*link.Message) link.Result {
			return link.Result{Verdict: link.Done, Reply: &link.Reply{Payload: link.Bytes(make([]byte, 900))}}
		}}, time.Second)
		_, err := n.try("next")
		n.refused(err, hop.QuotaExceeded)
		n.drain("a")
		n.send("next")
	})
}

func TestReplaysPushNoIDOutOfAWindowThatCounts(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Count = 3 }), func(t *testing.T, n *node) {
		n.sendAll("1", "2")
		n.drain("b")
		for range 3 {
			_, err := n.Replay(t.Context(), "test", ref("2"))
			n.check(err)
		}
		if !n.send("1").Duplicate {
			t.Error("the retry of the sender's last message but one was taken for new")
		}
	})
}

func TestReplayTellsApartTwoMessagesThatHadOneID(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Time = time.Minute }), func(t *testing.T, n *node) {
		since := time.Now()
		for _, payload := range []string{"old", "new"} {
			n.send("1", carrying(payload))
			n.drain("b")
			time.Sleep(2 * time.Minute)
		}
		_, err := n.ReplayRange(t.Context(), "test", engine.ReplayRange{To: "b", Since: since, Until: time.Now()})
		n.check(err)
		n.want(n.deadLetters())
		if got := n.drain("b"); len(got) != 2 {
			t.Errorf("got %v", ids(got))
		}
	})
}

func TestMessageThatExpiredInAGapFailsWhenItsTurnComes(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2), expiring(time.Second))
		time.Sleep(time.Minute)
		n.send("g/1", numbered(1))
		n.want(n.deadLetters(), "2")
		n.want(ids(n.drain("b")), "1")
	})
}

func TestRunOfBadMessagesDoesNotKeepAGoodOneWaiting(t *testing.T) {
	for _, verdict := range []link.Verdict{link.Retry, link.Unanswered} {
		run(t, routed(engine.Webhook), func(_ *testing.T, n *node) {
			n.sendAll(append(series("bad%d", 2000), "good")...)
			r := &receiver{answer: failing("bad", verdict)}
			n.deliverTo(r, 5*time.Second)
			n.want(r.got(""), "good")
		})
	}
}

func TestResumeGetsALinkPastMoreBadMessagesThanItLooksAhead(t *testing.T) {
	config := routed(engine.Webhook, func(c *engine.Config) {
		c.Routes[0].Retry = engine.RetryPolicy{Attempts: 1, Probe: time.Second}
	})
	run(t, config, func(t *testing.T, n *node) {
		n.sendAll(append(series("bad%d", 5200), "good")...)
		time.AfterFunc(5*time.Second, func() {
			if err := n.Resume(t.Context(), "test", "webhook/b", nil); err != nil {
				t.Error(err)
			}
		})
		r := &receiver{answer: failing("bad", link.Retry)}
		n.deliverTo(r, 10*time.Second)
		n.want(r.got(""), "good")
	})
}

func TestReplyThatWasNotKeptShowsInTheTrailAndEndsTheWait(t *testing.T) {
	run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
		expectation := n.ExpectReply(ref("question"))
		defer expectation.Close(false)
		n.send("question", wantingReply)
		n.deliverTo(&receiver{answer: func(*link.Message) link.Result {
			return link.Result{Verdict: link.Done, Code: hop.TooLarge, Reason: "it is too large"}
		}}, time.Second)
		n.wantTrail("question", hop.Delivered, "stored", "reply-dropped:TooLarge", "delivered")
		if reply, err := expectation.Wait(t.Context()); reply != nil || err != nil {
			t.Errorf("got %v, %v", reply, err)
		}
	})
}

func TestOneCallersUncollectedRepliesLeaveRoomForAServicesOtherMessages(t *testing.T) {
	config := routed(engine.Mailbox, withQuota(10_000), func(c *engine.Config) {
		caller := engine.Party{MaySendTo: pattern.List{"a"}, Terms: c.Defaults}
		c.Parties["x"], c.Parties["y"] = caller, caller
		c.Routes = append(c.Routes, engine.Route{To: "x", Kind: engine.Mailbox, Name: "x"}, engine.Route{To: "y", Kind: engine.Mailbox, Name: "y"})
	})
	run(t, config, func(_ *testing.T, n *node) {
		askAndReply := func(caller, id string) error {
			n.send(id, wantingReply, func(s *link.Submission) { s.From, s.To = caller, "a" })
			_, err := n.try("re-"+id, func(s *link.Submission) { s.To, s.InReplyTo = caller, id })
			return err
		}
		var err error
		for i := 0; err == nil; i++ {
			err = askAndReply("x", fmt.Sprint(i))
		}
		n.refused(err, hop.QuotaExceeded)
		n.check(askAndReply("y", "other"))
		n.send("own")
		n.drain("x")
		n.check(askAndReply("x", "again"))
	})
}

func withTwoRecipients() engine.Config {
	return routed(engine.Mailbox, withQuota(100_000), func(c *engine.Config) {
		c.Parties["a"] = engine.Party{MaySendTo: pattern.List{"b", "live"}, Terms: c.Parties["a"].Terms}
		c.Parties["live"] = engine.Party{Terms: c.Defaults}
		c.Routes = append(c.Routes, engine.Route{To: "live", Kind: engine.Mailbox, Name: "live"})
	})
}

func TestBatchWithinTheQuotaIsTakenForARecipientThatKeepsUp(t *testing.T) {
	run(t, withTwoRecipients(), func(t *testing.T, n *node) {
		n.send("small")
		large := carrying(strings.Repeat("x", 30_000))
		batch := []link.Submission{submission("1", large), submission("2", large), submission("3", large)}
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromParty, Messages: batch})
		n.check(err)
		_, err = n.try("4")
		n.refused(err, hop.QuotaExceeded)
	})
}

func TestTwoLargeMessagesForOneRecipientLeaveRoomForAnother(t *testing.T) {
	run(t, withTwoRecipients(), func(_ *testing.T, n *node) {
		half := carrying(strings.Repeat("x", 49_000))
		n.send("1", half)
		_, err := n.try("2", half)
		n.refused(err, hop.QuotaExceeded)
		n.send("3", half, func(s *link.Submission) { s.To = "live" })
	})
}

func TestMissingNumberLargerThanTheQuotaMustFitInTwiceTheQuota(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(10_000)), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2), n.spool(5000))
		for _, size := range []int{300_000, 16_000} {
			_, err := n.try("g/1", numbered(1), n.spool(size))
			n.refused(err, hop.TooLarge)
		}
		n.send("g/1", numbered(1), n.spool(14_000))
		n.want(ids(n.drain("b")), "1", "2")
	})
}

func TestMissingNumberThatCanNeverFitIsRefusedForGoodAtTheFloor(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(1000)), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2))
		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1, TotalBytes: 1 << 30})
		time.Sleep(2500 * time.Millisecond)
		n.check(n.Save(n.t.Context(), link.Checkpoint{Key: "k", New: []byte("v")}))
		_, err := n.try("new")
		n.refused(err, hop.DiskFull)
		_, err = n.try("g/1", numbered(1), carrying(strings.Repeat("x", 3000)))
		n.refused(err, hop.TooLarge)
		n.send("g/1", numbered(1))
	})
}

func TestMissingNumberGetsInBehindMoreThanALoweredQuota(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(20_000)), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2), n.spool(18_000))
		n.check(n.restartWith(routed(engine.Mailbox, withQuota(10_000))))
		n.send("g/1", numbered(1), n.spool(9000))
		n.want(ids(n.drain("b")), "1", "2")
	})
}

func TestReplyThatNobodyAskedForIsRefusedBeforeItsUpload(t *testing.T) {
	config := routed(engine.Mailbox, withQuota(10_000), func(c *engine.Config) {
		c.Routes = append(c.Routes, engine.Route{To: "a", Kind: engine.Mailbox, Name: "a"})
	})
	run(t, config, func(_ *testing.T, n *node) {
		n.send("question", wantingReply)
		n.check(n.Admissible(&hop.Envelope{From: "b", To: "a", InReplyTo: "question"}, -1))
		n.refused(n.Admissible(&hop.Envelope{From: "b", To: "a", InReplyTo: "never asked"}, -1), hop.Forbidden)
		n.check(n.Admissible(&hop.Envelope{From: "b", To: "a", InReplyTo: "perhaps forgotten"}, 100))
	})
}

func TestReplyThatWasOnlyInvitedInvitesNoOther(t *testing.T) {
	config := routed(engine.Mailbox, withQuota(10_000), func(c *engine.Config) {
		c.Routes = append(c.Routes, engine.Route{To: "a", Kind: engine.Mailbox, Name: "a"})
	})
	run(t, config, func(_ *testing.T, n *node) {
		n.send("question", wantingReply)
		n.send("answer", wantingReply, func(s *link.Submission) { s.From, s.To, s.InReplyTo = "b", "a", "question" })
		withoutRight := config
		withoutRight.Parties = map[string]engine.Party{"a": {Terms: config.Defaults}, "b": {}}
		n.check(n.reloadWith(withoutRight))
		_, err := n.try("next", func(s *link.Submission) { s.InReplyTo = "answer" })
		n.refused(err, hop.Forbidden)
	})
}
