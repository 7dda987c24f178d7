package sim

import (
	"flag"
	"fmt"
	"testing"

	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/relay"
)

var as4Seeds = flag.Uint64("sim.as4", 3, "how many seeds to run over AS4")

// Each round loses a receipt and cuts the power after a message was taken, beside the faults that the seed draws.
func TestAS4DeliversEachMessageOnce(t *testing.T) {
	files := as4test.Files(t, as4test.Key("gateway"))
	patterns := []exchangePattern{pushWithResponse, pushWithCallback, pull}
	var sum tally
	for seed := *firstSeed; seed < *firstSeed+*as4Seeds; seed++ {
		pattern, key := patterns[seed%3], &relay.AS4Key{Cert: files.Cert, Key: files.Key}
		// RSA takes most of a run's time, and faults do not depend on it.
		if seed%4 != 3 {
			key = nil
		}
		var o outcome
		story := &story{verbose: *verbose}
		inBubble(t, fmt.Sprint("seed ", seed), story, func() { o = simulate(seed, story, gateways(pattern, key)) })
		if err := o.err(); err != nil || o.verdict.Acknowledged < 100 {
			t.Fatalf("seed %d: %v\n%v\nstill held: %q\n%s", seed, o.verdict, err, o.verdict.Stuck, story)
		}
		sum.add(o)
	}
	t.Log("\n", &sum)
	for _, wanted := range []strike{{lost, afterCall}, {powerCut, afterCall}} {
		if sum.counts[wanted] == 0 {
			t.Errorf("the fault %v never struck", wanted)
		}
	}
}
