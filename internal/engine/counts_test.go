package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func (n *node) wantCounts(name string, want engine.LinkCounts) {
	n.t.Helper()
	if got := n.link(name).Counts; got != want {
		n.t.Fatalf("%s counts %+v, want %+v", name, got, want)
	}
}

func (n *node) waysIn() (ways []string) {
	for _, way := range n.WaysIn() {
		ways = append(ways, fmt.Sprint(way.Name, way.Counts))
	}
	return ways
}

func TestCountsHoldWhatWasStoredAndNothingOfARefusedRequest(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll("one", "two", "three")
		n.send("one")
		_, err := n.Accept(t.Context(), link.Request{Messages: []link.Submission{submission("four"), submission("two", carrying("other"))}})
		n.refused(err, hop.IDConflict)
		lease := n.pull("b", 10)
		n.ack("b", lease, "three")
		n.ack("b", lease, "three")
		n.wantCounts("mailbox/b", engine.LinkCounts{Accepted: 3, Delivered: 2, Bytes: 6, Failed: 1})
		n.wantCounts("mailbox/a", engine.LinkCounts{})
		n.want(n.waysIn(), "party/a{3 11 1 0}")
	})
}

func TestPeersMessagesCountAtTheDoorAndOnceWhenForwarded(t *testing.T) {
	config := routed(engine.PeerLink, func(c *engine.Config) {
		c.Peers = map[string]engine.Peer{"b": {}, "edge": {MaySendAs: pattern.List{"a"}, MaySendTo: pattern.List{"b"}}}
	})
	run(t, config, func(t *testing.T, n *node) {
		forged := submission("two", func(s *link.Submission) { s.From = "z" })
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "edge", Messages: []link.Submission{submission("one"), forged}})
		n.check(err)
		n.want(n.waysIn(), "peer/b{0 0 0 0}", "peer/edge{1 3 0 1}")
		if why := n.WaysIn()[1].LastError; !strings.Contains(why, `may not send as "z"`) {
			t.Errorf("the last error is %q", why)
		}
		stream := n.Stream(engine.PeerLink, "b")
		for range 2 {
			_, err = stream.Rewind(t.Context(), 0)
			n.check(err)
			_, err = stream.Next(t.Context(), link.Limit{Messages: 10, Bytes: 1 << 20})
			n.check(err)
			n.check(stream.Confirm(t.Context(), 1))
		}
		n.wantCounts("peer/b", engine.LinkCounts{Accepted: 1, Forwarded: 1, Bytes: 3, Failed: 1})
	})
}

func TestOpenNodeCountsABoundedNumberOfSenders(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.CountRefusal("not valid \xff", hop.Errorf(hop.InvalidEnvelope, "a bad name"))
		for _, name := range series("a%03d", 130) {
			n.send("x", func(s *link.Submission) { s.From = name })
		}
		n.CloseUnusedLinks()
		n.send("y")
		n.want(n.waysIn()[99:], "party/a099{1 1 0 0}", "party/relay:others{31 31 0 1}")
	})
}
