package engine_test

import (
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// withWaysIn lets the source and the peer "in" send from a to b. Those named "stranger" may not.
func withWaysIn(c *engine.Config) {
	c.MaxPayload = 100
	c.Parties = map[string]engine.Party{"a": {MaySendTo: pattern.List{"*"}}, "b": {}}
	c.Sources = map[string]pattern.List{"in": {"b"}, "stranger": {"c"}}
	c.Peers = map[string]engine.Peer{
		"in":       {MaySendAs: pattern.List{"a"}, MaySendTo: pattern.List{"b"}},
		"stranger": {MaySendAs: pattern.List{"c"}, MaySendTo: pattern.List{"b"}},
	}
}

func (n *node) arrive(way link.Way, name string, messages ...link.Submission) {
	n.t.Helper()
	_, err := n.Accept(n.t.Context(), link.Request{Way: way, Name: name, Messages: messages})
	n.check(err)
}

func (n *node) onlyDeadLetter() engine.Ref {
	n.t.Helper()
	page, err := n.DeadLetters("", engine.Paging{Limit: 2})
	n.check(err)
	if len(page.Items) != 1 {
		n.t.Fatalf("the dead letters are %+v", page.Items)
	}
	return engine.Ref{From: page.Items[0].From, ID: page.Items[0].ID}
}

var (
	unheardWays = map[string]link.Way{"source": link.FromSource, "peer": link.FromPeer}
	doorFaults  = map[string]func(*link.Submission){
		"invalid property":  func(s *link.Submission) { s.Properties = map[string]string{"x": "\xff"} },
		"invalid id":        func(s *link.Submission) { s.ID = "\x00" },
		"too large":         carrying(strings.Repeat("x", 101)),
		"wrong digest":      func(s *link.Submission) { s.Digest = hop.Digest{1} },
		"transport's fault": func(s *link.Submission) { s.Fault = hop.Errorf(hop.TooLarge, "over the agreed limit") },
	}
)

func TestMessageThatFailsAtTheDoorHoldsItsGroup(t *testing.T) {
	for wayName, way := range unheardWays {
		for name, fault := range doorFaults {
			t.Run(wayName+"/"+name, func(t *testing.T) {
				run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
					n.arrive(way, "in", submission("g/1"), submission("g/2", fault), submission("g/3"), submission("h/4"))
					n.powerCut()
					n.arrive(way, "in", submission("g/5"))
					n.want(ids(n.drain("b")), "1", "4")
					n.verify()
					n.check(n.Discard(t.Context(), "op", n.onlyDeadLetter()))
					n.want(ids(n.drain("b")), "3", "5")
				})
			})
		}
	}
}

func TestMessageThatFailedAtTheDoorIsRetriedInItsPlace(t *testing.T) {
	for name, way := range unheardWays {
		t.Run(name, func(t *testing.T) {
			// What waits behind the dead letter fills the quota, which must not keep it from being retried.
			config := routed(engine.Mailbox, withQuota(500), func(c *engine.Config) {
				a := c.Parties["a"]
				withWaysIn(c)
				c.Parties["a"] = a
			})
			run(t, config, func(t *testing.T, n *node) {
				n.arrive(way, "in", submission("g/1", doorFaults["too large"]), submission("g/2"), submission("g/3"))
				n.refused(n.Retry(t.Context(), "op", n.onlyDeadLetter()), hop.TooLarge)
				config.MaxPayload = 200
				n.check(n.restartWith(config))
				n.check(n.Retry(t.Context(), "op", n.onlyDeadLetter()))
				n.verify()
				n.want(ids(n.drain("b")), "1", "2", "3")
				if held := n.heldGroups(); len(held) > 0 {
					t.Errorf("still held: %+v", held)
				}
			})
		})
	}
}

func TestMessageWithoutTheRightToAGroupDoesNotHoldIt(t *testing.T) {
	for wayName, way := range unheardWays {
		for name, fault := range doorFaults {
			t.Run(wayName+"/"+name, func(t *testing.T) {
				run(t, routed(engine.Mailbox, withWaysIn), func(_ *testing.T, n *node) {
					n.send("g/1")
					n.arrive(way, "stranger", submission("g/2", fault))
					n.send("g/3")
					n.want(ids(n.drain("b")), "1", "3")
				})
			})
		}
	}
}

func TestSoundResendTakesThePlaceOfWhatFailedAtTheDoor(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(_ *testing.T, n *node) {
		digest := func(s *link.Submission) { s.Digest = link.Bytes([]byte("1")).Digest() }
		n.arrive(link.FromPeer, "in", submission("g/1", digest, carrying("damaged")), submission("g/2"))
		n.arrive(link.FromPeer, "in", submission("g/1", digest))
		n.verify()
		n.want(ids(n.drain("b")), "1", "2")
		n.want(n.deadLetters())
	})
}

func TestSourcesRecordWithATakenIDHoldsItsGroup(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(_ *testing.T, n *node) {
		n.arrive(link.FromSource, "in", submission("g/1"), submission("g/1", carrying("other")), submission("g/3"))
		n.want(ids(n.drain("b")), "1")
	})
}

func TestRetriedRecordThatIsReadAgainIsARepeat(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		bad := submission("g/1", doorFaults["transport's fault"])
		n.arrive(link.FromSource, "in", bad)
		n.check(n.Retry(t.Context(), "op", ref("1")))
		n.want(ids(n.drain("b")), "1")
		n.arrive(link.FromSource, "in", bad, submission("g/2"))
		n.want(ids(n.drain("b")), "2")
	})
}
