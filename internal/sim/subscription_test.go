package sim

import (
	"flag"
	"testing"
)

var changeCount = flag.Int("sim.changes", 60, "how often to change the subscription")

// changesPerSeed bounds a run's memory, which holds every life of its node.
const changesPerSeed = 100

func TestEachChangeOfASubscriptionHasOneCutOver(t *testing.T) {
	for seed, left := *firstSeed, *changeCount; left > 0; seed, left = seed+1, left-changesPerSeed {
		story, changes := &story{verbose: *verbose}, min(left, changesPerSeed)
		var verdict copyVerdict
		var o outcome
		inBubble(t, "changes", story, func() { verdict, o = simulateChanges(seed, changes, story) })
		if t.Logf("seed %d: %+v, %d power cuts", seed, verdict, len(o.struck)); o.err() != nil {
			t.Fatalf("%.4000v\n%s", o.err(), story)
		}
		if verdict.Changes != changes || verdict.Copies < changes || verdict.Moved == 0 || len(o.struck) < minFaults {
			t.Errorf("seed %d was too quiet to show anything", seed)
		}
	}
}
