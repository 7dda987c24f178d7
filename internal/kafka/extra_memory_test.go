package kafka

import (
	"testing"

	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/testkit"
)

func TestFragmentsAreSmallerWhileOtherLinksHoldTheMemory(t *testing.T) {
	testkit.Bulky(t)
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		// This leaves room for the message itself, which is the least that any batch needs.
		for name, size := range map[string]int64{"one": memory.LinkShare, "another": 3 << 19} {
			if !edge.engine.Memory().Links.Empty(name).Resize(size) {
				t.Fatal("the link holds memory while it is idle")
			}
		}
		big := large("big", 12<<20)
		edge.offerSpooled(big)
		hub.expectPayload(big)
		var inTransaction int
		epoch := int16(-1)
		for _, r := range k.committed(edge.peer.Send) {
			if r.ProducerEpoch != epoch {
				epoch, inTransaction = r.ProducerEpoch, 0
			}
			inTransaction += len(r.Value)
			if inTransaction*extraCopies > 5<<19 {
				t.Fatalf("a transaction held %d bytes", inTransaction)
			}
		}
	})
}
