package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestGroupIsInOneLeaseAcrossARestartToo(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2", "g/3", "h/4", "5")
		first := n.pull("b", 2)
		n.want(ids(first.Messages), "1", "2")
		n.powerCut()
		n.want(ids(n.drain("b")), "4", "5")
		ack := n.ack("b", first)
		n.powerCut()
		if again := n.ack("b", first); again != ack || ack.Delivered != 2 {
			t.Errorf("acknowledged %+v, then %+v", ack, again)
		}
		n.want(ids(n.drain("b")), "3")
	})
}

func TestLeaseThatRunsOutRepeatsItsMessagesAndSettlesNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
			n.sendAll("g/1", "g/2", "g/3")
			lost, start := n.pull("b", 2), time.Now()
			if restart {
				n.powerCut()
			}
			next, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 10, Wait: time.Hour})
			n.check(err)
			n.want(ids(next.Messages), "1")
			if time.Since(start) != engine.DefaultLease {
				t.Errorf("the long poll ended after %s", time.Since(start))
			}
			n.powerCut()
			_, err = n.Ack(t.Context(), "b", "b", lost.ID, nil)
			n.refused(err, hop.LeaseUnknown)
			_, err = n.Ack(t.Context(), "a", "a", next.ID, nil)
			n.refused(err, hop.LeaseUnknown)
			n.wantTrail("1", hop.Stored, "stored", "retrying")
			n.ack("b", next)
			n.want(ids(n.drain("b")), "2", "3")
		})
	}
}

func TestLongPollEndsWithAMessageOrADrain(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		start := time.Now()
		time.AfterFunc(time.Second, func() { n.send("1") })
		time.AfterFunc(2*time.Second, n.Drain)
		for _, want := range [][]string{{"1"}, nil} {
			lease, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 10, Wait: time.Hour})
			n.check(err)
			n.want(ids(lease.Messages), want...)
		}
		if time.Since(start) != 2*time.Second {
			t.Errorf("took %s", time.Since(start))
		}
	})
}

func TestBusyGroupsHideNoOtherAndKeepTheirOrder(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		// Each is more than a window holds of one group.
		g, h := series("g%d", 5000), series("h%d", 5000)
		var texts []string
		for i := range g {
			texts = append(texts, "g/"+g[i], "h/"+h[i])
		}
		n.sendAll(append(texts, "other")...)
		busy := n.pull("b", 2)
		n.want(ids(n.drain("b")), "other")
		n.ack("b", busy)
		got := map[string][]string{}
		for _, m := range n.drain("b") {
			got[m.Group] = append(got[m.Group], m.ID)
		}
		n.want(got["g"], g[1:]...)
		n.want(got["h"], h[1:]...)
	})
}

func TestRefusalHoldsOnlyItsGroupUntilAnOperatorActs(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2", "g/3", "h/4", "5", "g/6")
		lease := n.pull("b", 5)
		_, err := n.Ack(t.Context(), "b", "b", lease.ID, []engine.Refusal{{Ref: ref("6")}})
		n.refused(err, hop.InvalidRequest)
		if ack := n.ack("b", lease, "2", "5"); ack != (engine.Ack{Delivered: 2, Failed: 2, Held: 1}) {
			t.Errorf("ack %+v", ack)
		}
		followers := series("f%d", 1200)
		for _, id := range followers {
			n.send("g/" + id)
		}
		n.sendAll("h/7", "8")
		n.want(ids(n.drain("b")), "7", "8")
		n.powerCut()
		n.want(n.deadLetters(), "2", "5")
		if held := n.heldGroups(); len(held) != 1 || held[0].Parked != 1203 || held[0].First.ID != "2" {
			t.Errorf("held %+v", held)
		}
		n.refused(n.Retry(t.Context(), "op", ref("3")), hop.Conflict)
		n.refused(n.Discard(t.Context(), "op", ref("1")), hop.Conflict)
		n.check(n.Retry(t.Context(), "op", ref("2")))
		n.check(n.Discard(t.Context(), "op", ref("5")))
		n.want(ids(n.drain("b")), append([]string{"2", "3", "6"}, followers...)...)
		n.wantTrail("2", hop.Delivered, "stored", "failed:Refused", "retried", "delivered")
		n.wantTrail("3", hop.Delivered, "stored", "parked", "delivered")
		n.wantTrail("5", hop.Failed, "stored", "failed:Refused", "discarded")
		if actions, _ := n.Actions(engine.Paging{}); len(n.heldGroups())+len(n.deadLetters()) > 0 || len(actions.Items) != 2 || actions.Items[0].Action != "discard" {
			t.Errorf("held %+v, dead %v, actions %+v", n.heldGroups(), n.deadLetters(), actions)
		}
	})
}

func TestExpiryFailsAMessageOnTimeUnlessItIsLeased(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("leased", expiring(5*time.Second))
		lease := n.pull("b", 1)
		n.send("g/1")
		n.send("g/2", expiring(5*time.Second))
		n.send("g/3")
		n.powerCut()
		time.Sleep(6 * time.Second)
		n.wantTrail("2", hop.Failed, "stored", "failed:Expired")
		n.ack("b", lease)
		n.wantTrail("leased", hop.Delivered, "stored", "delivered")
		n.want(ids(n.drain("b")), "1")
		n.check(n.Retry(t.Context(), "op", ref("2")))
		n.want(ids(n.drain("b")), "2", "3")
	})
}

func TestWhatCannotBeConvertedFailsAndHoldsItsGroup(t *testing.T) {
	config := routed(engine.Mailbox)
	config.Routes[0].Convert = func(_ context.Context, m *link.Message) error {
		if m.ID == "bad" {
			return hop.Errorf(hop.ConversionFailed, "not text")
		}
		m.Payload = link.Bytes([]byte(strings.ToUpper(m.ID)))
		return nil
	}
	run(t, config, func(t *testing.T, n *node) {
		n.sendAll("g/x", "g/bad", "g/y", "z")
		got := n.drain("b")
		n.want(ids(got), "x", "z")
		if data, _ := got[0].Payload.Bytes(); string(data) != "X" {
			t.Errorf("payload %q", data)
		}
		n.wantTrail("bad", hop.Failed, "stored", "failed:ConversionFailed")
	})
}

func TestReplayIsANewMessageAndAKeyMakesItSafeToRepeat(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("g/early")
		time.Sleep(time.Minute)
		selection := engine.ReplayRange{To: "b", Since: time.Now(), Until: time.Now().Add(time.Hour), Key: "k"}
		n.send("g/1", numbered(1))
		n.send("g/large", n.spool(2<<20))
		n.drain("b")
		n.send("g/unsettled")
		_, err := n.Replay(t.Context(), "op", ref("unsettled"))
		n.refused(err, hop.Conflict)
		for _, want := range []int{2, 0} {
			if count, err := n.ReplayRange(t.Context(), "op", selection); count != want || err != nil {
				t.Errorf("replayed %d, want %d: %v", count, want, err)
			}
		}
		_, err = n.Replay(t.Context(), "op", ref("early"))
		n.check(err)
		time.Sleep(2 * time.Hour)
		var originals []string
		for _, m := range n.drain("b")[1:] {
			if _, err := link.ReadAll(m.Payload); err != nil || m.Derived != hop.Replay {
				t.Errorf("%+v: %v", m.Envelope, err)
			}
			originals = append(originals, m.Original)
		}
		n.want(originals, "1", "large", "early")
	})
}

func TestListPagesThroughOneSendersMessages(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.sendAll("g/1", "h/2", "g/3", "g/4", "g/5")
		n.send("g/6", func(s *link.Submission) { s.From = "aa" })
		n.ack("b", n.pull("b", 2), "2")
		list := func(query engine.Query) (ids []string) {
			for query.Limit = 2; ; {
				page, err := n.List("a", query)
				n.check(err)
				for _, status := range page.Items {
					ids = append(ids, status.ID)
				}
				if query.After = page.Next; page.Next == "" {
					return ids
				}
			}
		}
		n.want(list(engine.Query{Group: "g"}), "1", "3", "4", "5")
		n.want(list(engine.Query{State: hop.Stored}), "3", "4", "5")
		n.want(list(engine.Query{State: hop.Failed}), "2")
	})
}

func TestQueuedMessageCanBeDiscardedUnlessItIsLeasedOrDelivered(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2", "g/3")
		lease := n.pull("b", 1)
		n.refused(n.Discard(t.Context(), "test", ref("1")), hop.Conflict)
		n.check(n.Discard(t.Context(), "test", ref("2")))
		n.powerCut()
		n.ack("b", lease)
		n.refused(n.Discard(t.Context(), "test", ref("1")), hop.Conflict)
		n.want(ids(n.drain("b")), "3")
	})
}
