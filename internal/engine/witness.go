package engine

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

const (
	// maxWitnesses is how many flows a breaker remembers as getting through.
	maxWitnesses = 16
	// maxSetbacks is how often a flow may be held back in place of the link, with no success of any flow between.
	// A witness may have nothing more to send, so its own failure cannot be waited for.
	maxSetbacks = 10
)

// A witness is a flow whose latest call got through. It shows that another flow's failure is not the link's.
type witness struct {
	flow flowKey
	ends time.Time
}

// noteWitness makes the call's flow a witness if it got through, and ends that if it failed.
func (b *breaker) noteWitness(call *attempt, now time.Time) {
	if call.Verdict == link.Refuse {
		return
	}
	flow := call.lane.window.key
	b.witnesses = slices.DeleteFunc(b.witnesses, func(w witness) bool { return w.flow == flow })
	if call.Verdict != link.Done && call.Verdict != link.Sent {
		return
	}
	if len(b.witnesses) == maxWitnesses {
		b.witnesses = slices.Delete(b.witnesses, 0, 1)
	}
	b.witnesses = append(b.witnesses, witness{flow, now.Add(proofLifetime)})
	b.setbacks = 0
}

func (b *breaker) hasWitness(now time.Time) bool {
	return len(b.witnesses) > 0 && now.Before(b.witnesses[len(b.witnesses)-1].ends)
}

// inTurn returns the flows in the order in which they may call. While the link is down the witnesses go first,
// or each would wait for a trial of every flow that fails.
func (b *breaker) inTurn(line []*window) []*window {
	if !b.down || len(b.witnesses) == 0 {
		return line
	}
	var first, rest []*window
	for _, w := range line {
		if slices.ContainsFunc(b.witnesses, func(seen witness) bool { return seen.flow == w.key }) {
			first = append(first, w)
		} else {
			rest = append(rest, w)
		}
	}
	return append(first, rest...)
}

// setBack has a flow pause after a call that would otherwise take the link down, and reports whether that is enough.
func (b *breaker) setBack(call *attempt, now time.Time) bool {
	if b.down || call.Verdict == link.Down || !b.hasWitness(now) {
		return false
	}
	w := call.lane.window
	// Calls that were under way at the flow's last setback tell nothing new.
	if call.began <= w.health.setBackAt {
		return true
	}
	if b.setbacks == maxSetbacks {
		return false
	}
	b.setbacks++
	w.health.setBackAt = store.At(now)
	w.waitUntil(now.Add(b.policy.probeDelay(1)))
	return true
}
