package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func threeAttempts(c *engine.Config) {
	c.Routes[0].Retry = engine.RetryPolicy{Attempts: 3, Interval: 10 * time.Second, MaxInterval: time.Hour, Backoff: 3, Probe: 5 * time.Second}
}

func TestRetryPolicyIsKeptAcrossRestartsAndHoldsOnlyOneGroup(t *testing.T) {
	run(t, routed(engine.Webhook, threeAttempts), func(t *testing.T, n *node) {
		r := &receiver{answer: failing("g0", link.Retry)}
		n.sendAll("g/g0", "h/h0", "g/g1", "h/h1", "g/g2")
		// The waits are 8 to 10 s, then 24 to 30 s.
		for _, step := range []struct {
			seconds int
			calls   int
		}{{7, 3}, {4, 4}, {20, 4}, {10, 5}, {3600, 5}} {
			if n.deliverTo(r, time.Duration(step.seconds)*time.Second); r.calls != step.calls {
				t.Fatalf("%d calls at step %+v", r.calls, step)
			}
			n.powerCut()
		}
		n.want(r.got(""), "h0", "h1")
		n.wantTrail("g0", hop.Failed, "stored", "retrying", "retrying", "failed:RetriesExhausted")
		r.answers(nil)
		n.check(n.Retry(t.Context(), "op", ref("g0")))
		n.send("g/g3")
		n.powerCut()
		n.deliverTo(r, time.Second)
		n.want(r.got("g"), "g0", "g1", "g2", "g3")
	})
}

func TestRetryAfterAndIncurableFaultsAreHeeded(t *testing.T) {
	run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
		r := &receiver{answer: func(m *link.Message) link.Result {
			if m.ID == "never" {
				return link.Result{Verdict: link.Refuse, Reason: "bad signature"}
			}
			return link.Result{Verdict: link.Retry, RetryAfter: time.Minute}
		}}
		n.sendAll("never", "later")
		if n.deliverTo(r, 59*time.Second); r.calls != 2 {
			t.Errorf("%d calls", r.calls)
		}
		n.want(n.deadLetters(), "never")
	})
}

func TestNoWaitOutlastsTheTimeForRetries(t *testing.T) {
	forAMinute := func(c *engine.Config) {
		c.Routes[0].Retry = engine.RetryPolicy{For: time.Minute, Interval: time.Hour, MaxInterval: time.Hour, Probe: time.Second}
	}
	for _, c := range []struct {
		retryAfter time.Duration
		calls      int
	}{{0, 2}, {time.Hour, 1}} {
		run(t, routed(engine.Webhook, forAMinute), func(t *testing.T, n *node) {
			r := &receiver{answer: func(*link.Message) link.Result { return link.Result{Verdict: link.Retry, RetryAfter: c.retryAfter} }}
			n.send("1")
			n.deliverTo(r, 55*time.Second)
			n.want(n.deadLetters())
			n.powerCut()
			n.deliverTo(r, 10*time.Second)
			n.want(n.deadLetters(), "1")
			if r.calls != c.calls {
				t.Errorf("%d calls with a Retry-After of %v", r.calls, c.retryAfter)
			}
		})
	}
}

func TestLinkThatIsDownBacksOffAsOneAndParksNothing(t *testing.T) {
	for verdict, mostHeld := range map[link.Verdict]int{link.Down: 0, link.Denied: 0, link.Unanswered: 0, link.Retry: 9} {
		run(t, routed(engine.Webhook, threeAttempts), func(t *testing.T, n *node) {
			for round := range 2 {
				for group := range 300 {
					n.send(fmt.Sprintf("%d/%d-%d", group, group, round))
				}
			}
			r := &receiver{answer: failing("", verdict)}
			time.AfterFunc(10*time.Minute, func() {
				if status := n.link("webhook/b"); status.Health != engine.Down || status.LastError != "it said no" {
					t.Errorf("verdict %d: %+v", verdict, status)
				}
				if held, dead := len(n.heldGroups()), len(n.deadLetters()); held > mostHeld || dead > 0 {
					t.Errorf("verdict %d: %d held, %d dead", verdict, held, dead)
				}
				r.answers(nil)
			})
			n.deliverTo(r, 10*time.Minute+6*time.Second)
			for group := range 300 {
				n.want(r.got(fmt.Sprint(group, "-")), fmt.Sprint(group, "-0"), fmt.Sprint(group, "-1"))
			}
			if r.calls > 600+200 || n.link("webhook/b").Health != engine.Up {
				t.Errorf("verdict %d: %d calls, %+v", verdict, r.calls, n.link("webhook/b"))
			}
		})
	}
}

func TestOneMessageThatIsNeverAnsweredCannotPassForAnOutage(t *testing.T) {
	run(t, routed(engine.Webhook, threeAttempts), func(t *testing.T, n *node) {
		r := &receiver{answer: failing("bad", link.Unanswered)}
		n.sendAll("g/bad", "g/follower")
		var traffic sync.WaitGroup
		traffic.Go(func() {
			for _, text := range series("h/h%d", 120) {
				n.send(text)
				time.Sleep(time.Second)
			}
		})
		n.deliverTo(r, 2*time.Minute)
		traffic.Wait()
		n.want(r.got(""), series("h%d", 120)...)
		n.want(n.deadLetters(), "bad")
		if health := n.link("webhook/b").Health; health != engine.Up {
			t.Errorf("the link is %s", health)
		}
	})
}

func TestGoneAndPauseHoldTheLinkUntilItIsResumed(t *testing.T) {
	run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
		r := &receiver{answer: failing("", link.Gone)}
		n.sendAll("g/1", "g/2")
		n.deliverTo(r, time.Minute)
		n.powerCut()
		r.answers(nil)
		if n.deliverTo(r, time.Minute); r.calls != 1 || n.link("webhook/b").Health != engine.Stopped {
			t.Errorf("%d calls, %+v", r.calls, n.link("webhook/b"))
		}
		time.AfterFunc(time.Second, func() { n.check(n.Resume(t.Context(), "op", "webhook/b", nil)) })
		n.deliverTo(r, 2*time.Second)
		n.check(n.Pause(t.Context(), "op", "webhook/b"))
		n.send("3")
		n.deliverTo(r, time.Minute)
		n.want(r.got(""), "1", "2")
	})
}

func TestSenderHearsOnceOfALateOrFailedMessageAndALateReceiptCounts(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) {
		c.Defaults.ReceiptTimeout, c.Defaults.NotifyFailure, c.Defaults.NotifyDelivery = time.Minute, true, true
	})
	run(t, config, func(t *testing.T, n *node) {
		notices := func() (got []string) {
			for _, m := range n.drain("a") {
				var body struct{ ID, Code string }
				data, _ := m.Payload.Bytes()
				n.check(json.Unmarshal(data, &body))
				got = append(got, m.Type+" "+body.ID+" "+body.Code)
			}
			return got
		}
		n.sendAll("good", "bad", "late")
		n.ack("b", n.pull("b", 2), "bad")
		n.check(n.Retry(t.Context(), "op", ref("bad")))
		lease, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 1, Lease: time.Hour})
		n.check(err)
		n.ack("b", n.pull("b", 1), "bad")
		n.want(notices(), "relay.delivered good ", "relay.failed bad Refused")
		n.powerCut()
		time.Sleep(10 * time.Minute)
		n.want(notices(), "relay.overdue late MissingReceipt")
		if page, _ := n.List("a", engine.Query{Overdue: true}); len(page.Items) != 1 || page.Items[0].ID != "late" {
			t.Errorf("overdue: %+v", page)
		}
		n.ack("b", lease)
		n.want(notices(), "relay.delivered late ")
		if status := n.status("late"); status.State != hop.Delivered || status.Overdue {
			t.Errorf("status %+v", status)
		}
	})
}

func TestReplyGoesToTheWaitingCallerOrElseByItsRoute(t *testing.T) {
	for _, caller := range []string{"takes it", "fails to take it", "has gone", "is cut off by a crash"} {
		run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
			expectation := n.ExpectReply(ref("ask"))
			n.send("ask", func(s *link.Submission) { s.ReplyWanted = true })
			if caller == "has gone" {
				expectation.Close(false)
			}
			n.deliverTo(&receiver{answer: func(*link.Message) link.Result {
				return link.Result{Verdict: link.Done, Reply: &link.Reply{Payload: link.Bytes([]byte("answer"))}}
			}}, time.Minute)
			if caller != "has gone" {
				n.want(ids(n.drain("a")))
				if reply, err := expectation.Wait(t.Context()); err != nil || reply.From != "b" || reply.InReplyTo != "ask" {
					t.Fatalf("reply %+v, %v", reply, err)
				}
				if caller == "is cut off by a crash" {
					n.powerCut()
					time.Sleep(2 * time.Second)
				} else {
					expectation.Close(caller == "takes it")
				}
			}
			if routed := n.drain("a"); len(routed) == 1 == (caller == "takes it") {
				t.Errorf("the caller %s, and %d replies went by the route", caller, len(routed))
			}
		})
	}
}

func TestAwaitEndsWithDeliveryOrTheStateReached(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("1")
		var reader sync.WaitGroup
		defer reader.Wait()
		reader.Go(func() {
			time.Sleep(90 * time.Second)
			n.drain("b")
		})
		for _, want := range []hop.State{hop.Stored, hop.Delivered} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			if status, err := n.Await(ctx, ref("1"), engine.WaitDelivered); status.State != want || err != nil || ctx.Err() == nil == (want == hop.Stored) {
				t.Errorf("got %s, want %s: %v", status.State, want, err)
			}
			cancel()
		}
	})
}

func TestMessageThatTakesItsLinkDownCanBeDiscarded(t *testing.T) {
	for _, verdict := range []link.Verdict{link.Gone, link.Denied, link.Down, link.Unanswered} {
		run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
			n.sendAll("g/bad", "g/1", "g/2")
			r := &receiver{answer: failing("bad", verdict)}
			n.deliverTo(r, 2*time.Minute)
			n.wantTrail("1", hop.Stored, "stored")

			n.check(n.Discard(t.Context(), "test", ref("bad")))
			n.check(n.Resume(t.Context(), "test", "webhook/b", nil))
			n.deliverTo(r, time.Minute)
			// The trail keeps 16 events, and shows no call that the message cannot have spoilt.
			attempts := map[link.Verdict]int{link.Unanswered: 14}[verdict]
			n.wantTrail("bad", hop.Failed, slices.Concat([]string{"stored"}, slices.Repeat([]string{"retrying"}, attempts), []string{"failed:Refused", "discarded"})...)
			n.wantTrail("2", hop.Delivered, "stored", "delivered")
			n.want(n.deadLetters())
			if status := n.link("webhook/b"); status.Health != engine.Up || status.Backlog != 0 || len(n.heldGroups()) > 0 {
				t.Errorf("the link is %+v, and holds %v", status, n.heldGroups())
			}
		})
	}
}
