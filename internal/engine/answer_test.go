package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

var (
	awaitReceipt = link.Result{Verdict: link.Sent, Code: hop.MissingReceipt, RetryAfter: time.Minute}
	receipted    = link.Result{Verdict: link.Done, Evidence: &link.Evidence{Party: "b", Data: []byte("signed"), Keep: 1000 * time.Hour}}
)

// lendAll returns the ids of all that can be lent now.
func (n *node) lendAll() (lent []string) {
	n.t.Helper()
	for {
		m, err := n.Lend(n.t.Context(), engine.AS4, "b", "", awaitReceipt)
		if n.check(err); m == nil {
			return lent
		}
		lent = append(lent, m.ID)
	}
}

func (n *node) evidence(of engine.Ref) (kept []string) {
	page, err := n.Evidence(of, engine.Paging{})
	n.check(err)
	for _, e := range page.Items {
		kept = append(kept, e.ID+" "+string(e.Role)+" "+string(e.Data))
	}
	return kept
}

func TestMessageThatAwaitsItsReceiptHoldsItsGroupAcrossRestarts(t *testing.T) {
	run(t, routed(engine.AS4, threeAttempts), func(t *testing.T, n *node) {
		n.sendAll("g/g0", "g/g1", "h/h0")
		n.want(n.lendAll(), "g0", "h0")
		n.powerCut()
		n.want(n.lendAll())
		n.check(n.Answer(t.Context(), ref("g0"), receipted))
		n.check(n.Answer(t.Context(), ref("g0"), receipted))
		n.check(n.Answer(t.Context(), ref("h0"), link.Result{Verdict: link.Refuse, Reason: "no"}))
		n.powerCut()
		n.want(n.lendAll(), "g1")
		n.wantTrail("g0", hop.Delivered, "stored", "sent", "delivered")
		n.wantTrail("h0", hop.Failed, "stored", "sent", "failed:Refused")
		n.want(n.evidence(engine.Ref{}), "g0 received signed")
	})
}

func TestLastAttemptGetsItsTimeAndALateReceiptStillCounts(t *testing.T) {
	run(t, routed(engine.AS4, threeAttempts), func(t *testing.T, n *node) {
		n.sendAll("g/g0", "g/g1")
		for range 3 {
			n.want(n.lendAll(), "g0")
			n.want(n.deadLetters())
			time.Sleep(2 * time.Minute)
		}
		n.wantTrail("g0", hop.Failed, "stored", "sent", "retrying", "sent", "retrying", "sent", "failed:MissingReceipt")
		n.check(n.Answer(t.Context(), ref("g0"), receipted))
		n.want(n.deadLetters())
		n.want(n.lendAll(), "g1")

		// Its time has run out, so it is back in the queue when its receipt comes.
		time.Sleep(2 * time.Minute)
		n.check(n.Answer(t.Context(), ref("g1"), receipted))
		n.send("g/g2")
		n.want(n.lendAll(), "g2")
		n.wantTrail("g1", hop.Delivered, "stored", "parked", "sent", "retrying", "delivered")
		if backlog := n.link("as4/b").Backlog; backlog != 0 {
			t.Errorf("the backlog is %d", backlog)
		}
	})
}

func TestReceiptMayOvertakeTheEndOfItsAttempt(t *testing.T) {
	run(t, routed(engine.AS4), func(t *testing.T, n *node) {
		r := &receiver{kind: engine.AS4, answer: func(m *link.Message) link.Result {
			if err := n.Answer(t.Context(), ref(m.ID), receipted); err != nil {
				t.Error(err)
			}
			return awaitReceipt
		}}
		n.sendAll("g/g0", "g/g1")
		if n.deliverTo(r, time.Hour); r.calls != 2 {
			t.Errorf("%d calls", r.calls)
		}
		n.wantTrail("g1", hop.Delivered, "stored", "delivered")
	})
}

func TestRouteReportsWhatIsOverdue(t *testing.T) {
	late := func(c *engine.Config) { c.Routes[0].Overdue = engine.Overdue{After: time.Hour, Reason: "late"} }
	run(t, routed(engine.AS4, late), func(t *testing.T, n *node) {
		n.send("m")
		time.Sleep(61 * time.Minute)
		n.wantTrail("m", hop.Stored, "stored", "overdue:MissingReceipt")
	})
}

func TestEvidenceOutlivesItsMessageUntilItsOwnTime(t *testing.T) {
	brief := func(c *engine.Config) { c.Defaults.Window.Time, c.Routes[0].Retention = time.Minute, time.Minute }
	run(t, routed(engine.AS4, brief), func(t *testing.T, n *node) {
		n.send("m")
		for _, data := range []string{"first", "second"} {
			n.check(n.Issue(t.Context(), ref("m"), &link.Evidence{Data: []byte(data), Keep: 30 * time.Minute}))
			kept, err := n.Issued(ref("m"))
			n.check(err)
			n.want([]string{string(kept.Data)}, "first")
		}
		n.check(n.Answer(t.Context(), ref("m"), link.Result{Verdict: link.Done}))
		time.Sleep(20 * time.Minute)
		_, err := n.Status(ref("m"))
		n.refused(err, hop.NotFound)
		n.want(n.evidence(ref("m")), "m issued first")
		time.Sleep(20 * time.Minute)
		n.want(n.evidence(engine.Ref{From: "a"}))
	})
}
