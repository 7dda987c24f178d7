package sim

import (
	"flag"
	"testing"
)

var clusterSeeds = flag.Uint64("sim.cluster", 4, "how many seeds to run on a cluster")

// Each round cuts the power in the middle of a move, if there is one, beside the faults that the seed draws.
func TestClusterKeepsThePromiseWhileRecipientsMove(t *testing.T) {
	sum := runSeeds(t, *clusterSeeds, "go test ./internal/sim -run Cluster -sim.first=%d -sim.cluster=1 -sim.repeat=100 -sim.verbose", members)
	if t.Logf("%d recipients ended at a home that they were moved to", sum.moved); sum.moved == 0 {
		t.Error("no recipient was moved")
	}
}
