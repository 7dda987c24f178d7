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
	run(t, routed(engine.PeerLink, withPeers), func(_ *testing.T, n *node) {
		n.send("g/1")
		n.flush(n.resume(engine.PeerLink, 0))
		n.check(n.reloadWith(routed(engine.Mailbox, withPeers, func(c *engine.Config) { delete(c.Peers, "b") })))
		n.send("g/2")
		n.want(ids(n.drain("b")), "2")
	})
}
