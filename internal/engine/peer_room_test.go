package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
)

func withPeerQuota(c *engine.Config) {
	c.Peers["up"] = engine.Peer{MaySendAs: pattern.List{"*"}, MaySendTo: pattern.List{"*"}, Quota: 100 << 10}
}

// fill sends a kilobyte at a time from the peer, and returns how many were taken.
func (n *node) fill(from string, holdsBack bool) (taken int) {
	for ; ; taken++ {
		m := submission(fmt.Sprint(taken), carrying(strings.Repeat("x", 768)), func(s *link.Submission) { s.From = from })
		_, err := n.Accept(n.t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: holdsBack, Messages: []link.Submission{m}})
		if err != nil {
			n.refused(err, hop.QuotaExceeded)
			return taken
		}
	}
}

func TestFlowHasAShareOnlyIfItsPeerCanHoldItBack(t *testing.T) {
	for holdsBack, want := range map[bool]int{true: 57, false: 100} {
		run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
			if taken := n.fill("a", holdsBack); taken != want {
				t.Errorf("%d KiB of 100 were taken, want %d", taken, want)
			}
			if named := slices.Contains(n.Room("up").Full(), link.FlowOf("a", "b")); named != holdsBack {
				t.Errorf("the flow is named: %t", named)
			}
			n.verify()
			n.drain("b")
			if full := n.Room("up").Full(); len(full) > 0 {
				t.Errorf("still full: %v", full)
			}
		})
	}
}

func TestRecipientIsNamedInPlaceOfItsManySenders(t *testing.T) {
	run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
		for _, from := range series("sender-%d", 40) {
			n.fill(from, true)
		}
		if full := n.Room("up").Full(); !slices.Equal(full, []link.Flow{link.FlowOf("", "b")}) {
			t.Errorf("full: %v", full)
		}
	})
}

func TestSenderWithEverNewRecipientsIsNamedBeforeItStopsAll(t *testing.T) {
	testkit.Bulky(t)
	run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
		n.fill("a", true)
		large := carrying(strings.Repeat("x", 4<<20))
		for i := 0; !slices.Contains(n.Room("up").Full(), link.FlowOf("a", "")); i++ {
			if i > 8 {
				t.Fatal("the sender is more than 32 MiB beyond the quota")
			}
			m := submission(fmt.Sprint("large", i), large, func(s *link.Submission) { s.To = fmt.Sprint("unknown", i) })
			if _, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: true, Messages: []link.Submission{m}}); err != nil {
				n.refused(err, hop.QuotaExceeded)
			}
		}
		if taken := n.fill("c", true); taken < 10 {
			t.Errorf("another sender got %d KiB in, and an eighth of the quota is its due", taken)
		}
		n.verify()
	})
}

func TestBacklogThatWaitedForRoomGoesBackAPortionAtATime(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		waiting := series("%d", 400)
		n.sendAll(waiting...)
		s := n.resume(engine.PeerLink, 0)
		n.Room("b").HoldBack([]link.Flow{link.FlowOf("", "b")})
		n.want(n.flush(s))
		time.Sleep(3 * time.Second)
		n.want(n.flush(s))
		if status := n.link("peer/b"); status.Health != engine.Down || status.Backlog != 400 {
			t.Errorf("the link: %+v", status)
		}
		n.verify()

		n.Room("b").HoldBack(nil)
		time.Sleep(3 * time.Second)
		sent := n.flush(s)
		if len(sent) == 0 || len(sent) > len(waiting)/2 {
			t.Errorf("%d went back while the link took none", len(sent))
		}
		for range 10 {
			time.Sleep(time.Second)
			sent = append(sent, n.flush(s)...)
		}
		n.want(sent, waiting...)
	})
}

// holdBackResent has a forwarded message and its follower wait for room after a start-over.
func (n *node) holdBackResent() link.Stream {
	n.send("g/1", expiring(time.Second))
	n.send("g/2")
	s := n.resume(engine.PeerLink, 0)
	n.flush(s)
	n.Room("b").HoldBack([]link.Flow{link.FlowOf("a", "b")})
	_, err := s.Rewind(n.t.Context(), 0)
	n.check(err)
	n.want(n.flush(s))
	time.Sleep(3 * time.Second)
	return s
}

func TestOnlyItsPeerEndsAMessageThatWaitsToBeSentAgain(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		s := n.holdBackResent()
		n.fromPeer("other", outcome("1", hop.Delivered))
		n.refused(n.Discard(t.Context(), "admin", ref("1")), hop.Conflict)
		for _, state := range []hop.State{hop.Forwarded, hop.Failed, hop.Delivered} {
			if state.Final() {
				n.fromPeer("b", outcome("1", state))
			}
			if got := n.status("1").State; got != state {
				t.Errorf("the message is %s, want %s", got, state)
			}
			n.verify()
		}
		n.Room("b").HoldBack(nil)
		time.Sleep(3 * time.Second)
		n.want(n.flush(s), "2")
	})
}

func TestMessageThatWaitsToBeSentToARemovedPeerAgainTakesNoOtherRoute(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.holdBackResent()
		n.check(n.restartWith(routed(engine.Mailbox, withPeers, func(c *engine.Config) { delete(c.Peers, "b") })))
		time.Sleep(3 * time.Second)
		n.want(ids(n.drain("b")))
		n.wantTrail("1", hop.Failed, "stored", "parked:QuotaExceeded", "failed:UnknownRecipient")
		n.verify()
	})
}

func TestGapThatNeverClosesLeavesRoomForAnotherSendersGap(t *testing.T) {
	testkit.Bulky(t)
	run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
		megabyte := carrying(strings.Repeat("x", 1<<20))
		// send reports whether the peer may go on with the flow.
		send := func(from string, number uint64) bool {
			m := submission(fmt.Sprint("g/", number), numbered(number), megabyte, func(s *link.Submission) { s.From = from })
			_, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: true, Messages: []link.Submission{m}})
			return err == nil && !slices.Contains(n.Room("up").Full(), link.FlowOf(from, "b"))
		}
		for number := uint64(2); send("a", number); number++ {
			if number > 34 {
				t.Fatal("the flow is more than 32 MiB beyond the quota")
			}
		}
		for _, number := range []uint64{2, 3} {
			if !send("c", number) {
				t.Fatalf("the other sender is held back at number %d, before its missing one", number)
			}
		}
		send("c", 1)
		n.want(ids(n.drain("b")), "1", "2", "3")
	})
}

func TestOneLargePayloadFarBeyondTheQuotaLetsOthersSmallMessagesPass(t *testing.T) {
	testkit.Bulky(t)
	run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
		large := submission("large", n.spool(65<<20))
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: true, Messages: []link.Submission{large}})
		n.check(err)
		if taken := n.fill("a", true); taken != 0 {
			t.Errorf("its own sender got %d more in", taken)
		}
		other := func(s *link.Submission) { s.From, s.To = "other", "c" }
		_, err = n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: true, Messages: []link.Submission{submission("small", other)}})
		n.check(err)
		if taken := n.fill("third", true); taken > 13 {
			t.Errorf("another sender got %d KiB in, with a quota of 100", taken)
		}
	})
}
