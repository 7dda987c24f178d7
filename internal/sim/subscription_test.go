package sim

import (
	"flag"
	"testing"
)

var changeCount = flag.Int("sim.changes", 60, "how often to change the subscription")

func TestEachChangeOfASubscriptionHasOneCutOver(t *testing.T) {
	story := &story{verbose: *verbose}
	var verdict copyVerdict
	var o outcome
	inBubble(t, "changes", story, func() { verdict, o = simulateChanges(*firstSeed, *changeCount, story) })
	if t.Logf("%+v, %d power cuts", verdict, len(o.struck)); o.err() != nil {
		t.Fatalf("%.4000v\n%s", o.err(), story)
	}
	if verdict.Changes != *changeCount || verdict.Copies < *changeCount || verdict.Moved == 0 || len(o.struck) < minFaults {
		t.Error("the run was too quiet to show anything")
	}
}
