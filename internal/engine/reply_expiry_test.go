package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

var answerRef = engine.Ref{From: "b", ID: "answer"}

func answeringAsk(s *link.Submission) { s.From, s.To, s.InReplyTo = "b", "a", "ask" }

// beginHandOver has a caller begin to read a reply that expires in a second.
func (n *node) beginHandOver() *engine.Expectation {
	n.t.Helper()
	expectation := n.ExpectReply(ref("ask"))
	n.send("ask", wantingReply)
	n.send("g/answer", answeringAsk, expiring(time.Second))
	if reply, err := expectation.Wait(n.t.Context()); reply == nil {
		n.t.Fatalf("no reply: %v", err)
	}
	return expectation
}

func TestReplyDoesNotExpireWhileItsCallerReadsIt(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		expectation := n.beginHandOver()
		n.send("g/next", answeringAsk)
		time.Sleep(time.Minute)
		expectation.Close(true)
		n.want(n.deadLetters())
		n.want(ids(n.drain("a")), "next")
		n.verify()
	})
}

func TestReplyExpiresOnceItsHandOverHasFailed(t *testing.T) {
	for _, crash := range []bool{false, true} {
		run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
			expectation := n.beginHandOver()
			time.Sleep(time.Minute)
			if crash {
				n.powerCut()
			} else {
				expectation.Close(false)
			}
			n.want(ids(n.drain("a")))
			time.Sleep(time.Minute)
			n.want(n.deadLetters(), "answer")
			n.verify()
		})
	}
}

func TestReplyCannotBeDiscardedWhileItsCallerReadsIt(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		defer n.beginHandOver().Close(true)
		n.refused(n.Discard(t.Context(), "op", answerRef), hop.Conflict)
	})
}

func TestCallerIsNotGivenAReplyThatHadExpiredWhenItCame(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		expectation := n.ExpectReply(ref("ask"))
		n.send("ask", wantingReply)
		n.send("answer", answeringAsk, expiring(-time.Second))
		if reply, err := expectation.Wait(t.Context()); reply != nil || err != nil {
			t.Errorf("got %v, %v", reply, err)
		}
		expectation.Close(false)
		time.Sleep(time.Minute)
		n.want(n.deadLetters(), "answer")
	})
}

func TestRepeatedRequestGetsADeliveredReplyAfterItsExpiryTime(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.beginHandOver().Close(true)
		time.Sleep(time.Minute)
		again := n.ExpectReply(ref("ask"))
		defer again.Close(true)
		if reply, err := again.Wait(t.Context()); reply == nil {
			t.Errorf("no reply: %v", err)
		}
	})
}
