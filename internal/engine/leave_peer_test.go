package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestRouteLeavesAPeerOnlyOnceItsGroupsAreSettledThere(t *testing.T) {
	toMailbox := routed(engine.Mailbox, withPeers)
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.sendAll("g/1", "ungrouped")
		n.flush(n.resume(engine.PeerLink, 0))
		n.refused(n.reloadWith(toMailbox), hop.Conflict)
		disk := n.Snapshot()
		if n.restartOn(disk, toMailbox) == nil {
			t.Fatal("a start lets the group be overtaken")
		}
		n.check(n.restartOn(disk, routed(engine.PeerLink, withPeers)))

		time.AfterFunc(500*time.Millisecond, func() {
			n.send("g/2")
			n.fromPeer("b", outcome("1", hop.Delivered))
		})
		n.check(n.reloadWith(toMailbox))
		n.want(ids(n.drain("b")), "2")
	})
}

func TestPeerThatIsGoneForGoodCanBeRemovedWithItsRoute(t *testing.T) {
	withoutPeer := routed(engine.Mailbox, withPeers, func(c *engine.Config) { delete(c.Peers, "b") })
	for name, change := range map[string]func(*node) error{
		"reload": func(n *node) error { return n.reloadWith(withoutPeer) },
		"start":  func(n *node) error { return n.restartWith(withoutPeer) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
				n.sendAll("g/1", "h/2", "ungrouped")
				n.flush(n.resume(engine.PeerLink, 0))
				n.sendAll("g/3", "h/4", "other/5")
				n.check(change(n))
				n.send("g/6")

				// The peer may have delivered the first of each group, or not. Only an operator can find out.
				n.want(ids(n.drain("b")), "5")
				n.wantTrail("1", hop.Failed, "stored", "failed:UnknownRecipient")
				n.verify()
				n.check(n.Discard(t.Context(), "admin", ref("1")))
				n.want(ids(n.drain("b")), "3", "6")
				n.check(n.Retry(t.Context(), "admin", ref("2")))
				n.want(ids(n.drain("b")), "2", "4")
				n.verify()
			})
		})
	}
}
