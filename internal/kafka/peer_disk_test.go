package kafka

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// setFreeSpace returns once the peer has been told.
func (n *node) setFreeSpace(bytes uint64) {
	n.disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: bytes, TotalBytes: 1 << 40})
	time.Sleep(2 * rollCallInterval)
}

func TestPayloadBeyondThePeersDiskWaitsAlone(t *testing.T) {
	for name, quota := range map[string]int64{"no quota": 0, "a quota": 1 << 30} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				edge, hub := k.pair()
				hub.peerQuota = quota
				edge.start().cross(hub.start(), "first")
				hub.setFreeSpace(12 << 20)

				beyond, within := large("beyond", 13<<20), large("within", 3<<20)
				within.Group = "other"
				edge.offerSpooled(beyond)
				edge.accept(inbox, "follower")
				time.Sleep(time.Minute)
				edge.offerSpooled(within)
				hub.expectPayload(within)
				edge.await("within", hop.Delivered)
				edge.awaitLink(engine.PeerLink, engine.Down, "has no room")

				edge.stop()
				must(t, edge.start().offer(message(inbox, "other", "small")))
				hub.expectInbox("small")

				hub.setFreeSpace(1 << 30)
				if got := hub.pull(2); got[0].Payload.Digest() != beyond.Payload.Digest() || got[1].ID != "follower" {
					t.Fatalf("got %s and %s", got[0].ID, got[1].ID)
				}
				edge.awaitLink(engine.PeerLink, engine.Up, "")
			})
		})
	}
}

func TestPayloadWaitsForThePeersBacklogUnlessItMayFillAGap(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		second, first, plain := large("two", 4<<20), large("one", 5<<20), large("plain", 6<<20)
		second.Sequence, first.Sequence, plain.Group = 2, 1, "other"
		edge.offerSpooled(second)
		k.eventually("the payload to be forwarded", func() bool { return edge.status("two").State == hop.Forwarded })
		hub.setFreeSpace(17 << 20)

		edge.offerSpooled(plain)
		edge.awaitLink(engine.PeerLink, engine.Down, "has no room")
		edge.offerSpooled(first)
		hub.pull(2)
		hub.expectPayload(plain)
	})
}
