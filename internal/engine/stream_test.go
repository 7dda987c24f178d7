package engine_test

import (
	"errors"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

func (n *node) resume(kind engine.Kind, mark uint64) link.Stream {
	n.t.Helper()
	s := n.Stream(kind, "b")
	n.check(s.Resume(n.t.Context(), mark))
	return s
}

func (n *node) next(s link.Stream, most int) []link.Message {
	n.t.Helper()
	messages, err := s.Next(n.t.Context(), link.Limit{Messages: most, Bytes: 1 << 20})
	n.check(err)
	return messages
}

// flush sends and confirms all that a stream has.
func (n *node) flush(s link.Stream) (sent []string) {
	n.t.Helper()
	for {
		select {
		case <-s.Ready():
		default:
			return sent
		}
		if batch := n.next(s, 100); len(batch) > 0 {
			sent = append(sent, ids(batch)...)
			n.check(s.Confirm(n.t.Context(), batch[len(batch)-1].Number))
		}
	}
}

func TestFarEndsMarkResolvesDoubtAndAContradictionIsRefused(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		n.sendAll("1", "2", "3", "4", "5")
		s := n.resume(engine.Kafka, 0)
		n.next(s, 1)
		n.check(s.Confirm(t.Context(), 1))
		n.next(s, 3)
		n.powerCut()
		for _, mark := range []uint64{0, 5} {
			if _, ok := errors.AsType[*link.MarkError](n.Stream(engine.Kafka, "b").Resume(t.Context(), mark)); !ok {
				t.Errorf("mark %d was believed", mark)
			}
		}
		s = n.resume(engine.Kafka, 3)
		n.wantTrail("3", hop.Delivered, "stored", "delivered")
		n.want(n.flush(s), "4", "5")

		_, err := s.Rewind(t.Context(), 3)
		n.check(err)
		n.want(n.flush(s), "4", "5")
		if backlog := n.link("kafka/b").Backlog; backlog != 0 {
			t.Errorf("backlog %d after a rewind", backlog)
		}
	})
}

func TestRefusedRecordHoldsItsGroupInAStream(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2", "h/3", "g/4")
		s := n.resume(engine.Kafka, 0)
		n.next(s, 10)
		n.check(s.Refuse(t.Context(), 2, hop.Errorf(hop.TooLarge, "too large")))
		n.send("g/5")
		n.want(n.flush(s), "3")
		n.wantTrail("1", hop.Delivered, "stored", "delivered")
		n.powerCut()
		n.check(n.Discard(t.Context(), "op", ref("2")))
		n.send("g/6")
		n.want(n.flush(n.resume(engine.Kafka, 3)), "4", "5", "6")
		if held := n.heldGroups(); len(held) > 0 {
			t.Errorf("still held: %+v", held)
		}
	})
}

func TestRefusalAfterARewindStillHoldsWhatWasInDoubt(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2", "h/3")
		s := n.resume(engine.Kafka, 0)
		n.next(s, 10)
		_, err := s.Rewind(t.Context(), 0)
		n.check(err)
		n.next(s, 10)
		n.check(s.Refuse(t.Context(), 1, hop.Errorf(hop.TooLarge, "too large")))
		n.want(n.flush(s), "3")
		n.check(n.Retry(t.Context(), "op", ref("1")))
		n.want(n.flush(s), "1", "2")
	})
}

func TestMessageInDoubtNeitherExpiresNorTakesAnotherWay(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		for _, id := range []string{"held", "lost", "unsent"} {
			n.send(id, expiring(time.Minute))
		}
		n.sendAll("g/1", "g/2")
		n.next(n.resume(engine.Kafka, 0), 2)
		if n.restartWith(routed(engine.Mailbox)) == nil {
			t.Fatal("a message in doubt was moved to another link")
		}
		n.check(n.restartWith(routed(engine.Kafka)))
		time.Sleep(2 * time.Minute)
		n.want(n.deadLetters(), "unsent")
		n.resume(engine.Kafka, 1)
		time.Sleep(time.Minute)
		n.want(n.deadLetters(), "lost", "unsent")

		if n.restartWith(engine.Config{}) == nil {
			t.Fatal("a backlog was left without a route")
		}
		n.check(n.restartWith(routed(engine.Mailbox)))
		n.send("g/3")
		n.want(ids(n.drain("b")), "1", "2", "3")
	})
}

func withPeers(c *engine.Config) {
	all := engine.Peer{MaySendAs: pattern.List{"a"}, MaySendTo: pattern.List{"*"}}
	c.Peers = map[string]engine.Peer{"b": all, "up": all, "other": all}
	c.Parties = map[string]engine.Party{"a": {MaySendTo: pattern.List{"*"}}, "b": {}}
}

func (n *node) fromPeer(peer string, request link.Request) {
	n.t.Helper()
	request.Way, request.Name = link.FromPeer, peer
	_, err := n.Accept(n.t.Context(), request)
	n.check(err)
}

func (n *node) outcomes(peer string) (got []string) {
	n.t.Helper()
	outcomes, through, err := n.Outcomes(peer).Next(0, 1<<20)
	n.check(err)
	n.check(n.Outcomes(peer).Confirm(n.t.Context(), through))
	if confirmed, err := n.Outcomes(peer).Confirmed(); err != nil || len(outcomes) > 0 && confirmed != through {
		n.t.Fatalf("outcomes are confirmed up to %d, not %d: %v", confirmed, through, err)
	}
	for _, o := range outcomes {
		got = append(got, o.ID+" "+string(o.State)+" "+string(o.Trail[len(o.Trail)-1].Code))
	}
	return got
}

func outcome(id string, state hop.State) link.Request {
	return link.Request{Outcomes: []hop.Outcome{{
		From: "a", ID: id, Digest: link.Bytes([]byte(id)).Digest(), State: state, Trail: []hop.Event{{Node: "far", Event: string(state)}},
	}}}
}

func TestOutcomesCountOnlyFromTheCarrierAndGoBackToEveryPeerThatSent(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		request := link.Request{Messages: []link.Submission{submission("1"), submission("2"), submission("3")}}
		n.fromPeer("up", request)
		n.fromPeer("other", request)
		n.fromPeer("b", outcome("1", hop.Delivered))
		s := n.resume(engine.PeerLink, 0)
		n.flush(s)
		n.fromPeer("other", outcome("1", hop.Delivered))
		n.wantTrail("1", hop.Forwarded, "stored", "forwarded")

		n.fromPeer("b", outcome("1", hop.Failed))
		n.fromPeer("b", outcome("1", hop.Delivered))
		n.fromPeer("b", outcome("1", hop.Failed))
		n.fromPeer("b", outcome("3", hop.Delivered))
		for _, peer := range []string{"up", "other"} {
			n.want(n.outcomes(peer), "1 failed ", "1 delivered ", "3 delivered ")
		}
		n.fromPeer("up", request)
		n.want(n.outcomes("up"), "1 delivered ", "3 delivered ")
		_, err := s.Rewind(t.Context(), 0)
		n.check(err)
		n.want(n.flush(s), "2")
	})
}

func TestChannelThatStartsOverRetellsWhatWasDeliveredAfterItFailed(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.fromPeer("up", link.Request{Messages: []link.Submission{submission("mended"), submission("dead"), submission("plain")}})
		n.flush(n.resume(engine.PeerLink, 0))
		n.fromPeer("b", outcome("mended", hop.Failed))
		n.fromPeer("b", outcome("dead", hop.Failed))
		n.fromPeer("b", outcome("mended", hop.Delivered))
		n.fromPeer("b", outcome("plain", hop.Delivered))
		n.outcomes("up")
		for _, peer := range []string{"up", "other"} {
			_, err := n.Stream(engine.PeerLink, peer).Rewind(t.Context(), 0)
			n.check(err)
		}
		n.want(n.outcomes("up"), "mended delivered ")
		n.want(n.outcomes("other"))
	})
}

func TestOutcomesThatAreToldAgainDoNotPileUp(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		startOver := func() {
			_, err := n.Stream(engine.PeerLink, "up").Rewind(t.Context(), 0)
			n.check(err)
		}
		n.fromPeer("up", link.Request{Messages: []link.Submission{submission("mended"), submission("plain")}})
		n.flush(n.resume(engine.PeerLink, 0))
		n.fromPeer("b", outcome("mended", hop.Failed))
		n.fromPeer("b", outcome("mended", hop.Delivered))
		n.outcomes("up")
		startOver()
		n.fromPeer("b", outcome("plain", hop.Delivered))
		startOver()
		n.powerCut()
		startOver()
		n.want(n.outcomes("up"), "plain delivered ", "mended delivered ")
		startOver()
		n.want(n.outcomes("up"), "mended delivered ")
	})
}

func TestOthersTroubleKeepsNoOutcomeFromBeingToldAgain(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.fromPeer("up", link.Request{Messages: []link.Submission{submission("mended")}})
		n.flush(n.resume(engine.PeerLink, 0))
		n.fromPeer("b", outcome("mended", hop.Failed))
		n.fromPeer("b", outcome("mended", hop.Delivered))
		n.outcomes("up")
		n.write(func(tx store.Tx) {
			troubled := *tx.Identity(ref("mended"))
			troubled.Via = "other"
			for _, id := range series("%d", 20_000) {
				tx.PutIdentity(ref(id), &troubled)
				tx.List(store.TroubledIndex, ref(id))
			}
		})
		_, err := n.Stream(engine.PeerLink, "up").Rewind(t.Context(), 0)
		n.check(err)
		n.want(n.outcomes("up"), "mended delivered ")
	})
}

func TestBadMessageFromAPeerTakesNoIDOfTheSenderThatItNames(t *testing.T) {
	run(t, routed(engine.Mailbox, withPeers), func(t *testing.T, n *node) {
		n.send("g/1")
		bad := link.Request{Messages: []link.Submission{
			submission("g/1", carrying("forged")),
			submission("g/2", func(s *link.Submission) { s.From = "bank" }),
			submission("g/3", func(s *link.Submission) { s.Hops = 99 }),
			submission("g/4"),
		}}
		for range 2 {
			n.fromPeer("up", bad)
			n.want(n.outcomes("up"), "1 failed IDConflict", "2 failed Forbidden", "3 failed RoutingLoop")
		}
		if dead := n.deadLetters(); len(dead) != 3 {
			t.Errorf("dead letters: %v", dead)
		}
		n.send("g/3")
		n.want(ids(n.drain("b")), "1")
		for _, id := range n.deadLetters() {
			n.check(n.Discard(t.Context(), "admin", engine.Ref{From: "relay:peer:up", ID: id}))
		}
		n.want(ids(n.drain("b")), "4", "3")
	})
}
