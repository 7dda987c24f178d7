package engine_test

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// copyID works out the id of a copy of a's message, as a sender could.
func copyID(id, occasion string) string {
	text := func(sum []byte) string { return strings.ToLower(base32.StdEncoding.EncodeToString(sum)) }
	kin, sum := sha256.Sum256([]byte(id)), sha256.Sum256([]byte("a\x00"+id+"\x00"+occasion))
	return "copy-" + text(kin[:5]) + "-" + text(sum[:20])
}

func TestSenderCanNeitherTakeACopysIDNorReadItsTrail(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("first")
		n.want(ids(n.drain("x")), copyID("first", "1"))
		_, err := n.OwnStatus(ref(copyID("first", "1")))
		n.refused(err, hop.NotFound)

		taken := []string{copyID("second", "1")}
		for position := range 10 {
			taken = append(taken, copyID("second", fmt.Sprint("1 ", position)))
		}
		for _, id := range taken {
			// A message that waits for a number takes no position.
			n.send(id, func(s *link.Submission) { s.Group, s.Sequence = id, 2 })
		}
		n.send("second")
		if copies := ids(n.drain("x")); len(copies) != 1 || slices.Contains(taken, copies[0]) {
			t.Errorf("the copies are %v, and the sender's own messages %v", copies, taken)
		}
		n.verify()
	})
}

func TestMessageUnderACopysIDIsNoRepeatOfTheCopy(t *testing.T) {
	config := routed(engine.Mailbox)
	config.Peers = map[string]engine.Peer{"far": {MaySendAs: pattern.List{"a"}, MaySendTo: pattern.List{"b"}}}
	config.Parties = map[string]engine.Party{
		"a": {Terms: config.Defaults, MaySendTo: pattern.List{"b"}},
		"b": {Terms: config.Defaults},
		"p": {Terms: config.Defaults, MayRead: pattern.List{"b"}, Subscriptions: engine.SubscriberTerms{Max: 1}},
	}
	run(t, config, func(t *testing.T, n *node) {
		n.subscribe("s", into("p"))
		n.send("first")
		n.want(ids(n.drain("p")), copyID("first", "1"))
		again := submission("first")
		again.ID = copyID("first", "1")
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromParty, Messages: []link.Submission{again}})
		n.refused(err, hop.IDConflict)

		receipts, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "far", Messages: []link.Submission{again}})
		n.check(err)
		if receipts[0].Duplicate || receipts[0].State != hop.Failed {
			t.Errorf("a peer is told %+v", receipts[0])
		}

		again.CopyID = again.ID
		_, err = n.Accept(t.Context(), link.Request{Way: link.FromParty, Messages: []link.Submission{again}})
		n.refused(err, hop.RoutingLoop)
		n.verify()
	})
}
