package engine

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// outageGroups is how many different groups must fail in a row for the link to count as down.
const outageGroups = 10

// resumedFailures is how many failures in a row are put down to their messages once an operator has
// resumed a link that such failures brought down.
const resumedFailures = 10_000

// An attempt is one call of a courier.
type attempt struct {
	*parcel
	link.Result
	began store.Time
	probe bool
	// local says that no call was made, so that the result tells nothing of the link.
	local bool
}

// A breaker tells a link that is down from a message that is bad. While the link is down it allows
// one call at a time, the probe, and only the probe's result can bring the link up.
type breaker struct {
	policy  RetryPolicy
	down    bool
	probing bool
	probes  int
	probeAt time.Time
	// streak lists the groups that have failed since the last success.
	streak []store.Lane
	// excused is what is left of resumedFailures.
	excused int
	// unsure says that the messages tried so far, and not the link, may be what is wrong.
	unsure bool
	// proven is when the latest successful call began.
	proven      store.Time
	resumptions int
}

// permit returns how long to wait before a call, and whether that call is a probe. An operator who
// resumes the link cuts the wait short.
func (b *breaker) permit(now time.Time, resumptions int) (wait time.Duration, probe bool) {
	if resumptions != b.resumptions {
		b.resumptions, b.probes, b.probeAt = resumptions, 0, now
		if len(b.streak) >= outageGroups {
			b.streak, b.excused = b.streak[:0], resumedFailures
		}
	}
	switch {
	case !b.down:
		return 0, false
	case b.probing:
		return time.Hour, true
	}
	return max(b.probeAt.Sub(now), 0), true
}

func (b *breaker) beginProbe() { b.probing = true }

// wantsNewest has every other probe taken from the far end of the backlog, past a run of bad messages.
func (b *breaker) wantsNewest() bool { return b.unsure && b.probes%2 == 1 }

// judge reports whether the link is to blame for how a call ended.
func (b *breaker) judge(call *attempt, now time.Time) (blamed bool) {
	if call.probe {
		b.probing = false
	}
	if call.local {
		return false
	}
	if blamed = b.blames(call, now); !blamed {
		if call.probe {
			b.down, b.probes = false, 0
		}
		return false
	}
	// Calls that were under way when the link went down tell nothing new.
	if call.probe || !b.down {
		b.down, b.probes, b.unsure = true, b.probes+1, call.Verdict == link.Retry || call.Verdict == link.Unanswered
		b.probeAt = now.Add(b.policy.probeDelay(b.probes))
	}
	if asked := now.Add(min(call.RetryAfter, maxRetryAfter)); asked.After(b.probeAt) {
		b.probeAt = asked
	}
	return true
}

func (b *breaker) blames(call *attempt, now time.Time) bool {
	switch call.Verdict {
	case link.Done, link.Sent:
		b.streak, b.excused, b.proven = b.streak[:0], 0, max(b.proven, call.began)
		return false
	case link.Refuse:
		return false
	case link.Retry:
		if b.excused > 0 {
			b.excused--
			return false
		}
		if lane := call.Lane(); len(b.streak) < outageGroups && call.Failures == 0 && !slices.Contains(b.streak, lane) {
			b.streak = append(b.streak, lane)
		}
		return len(b.streak) >= outageGroups
	case link.Unanswered:
		// The message is to blame only if another got through between two of its failures.
		earlier := max(call.lane.doubted, call.LastFailure)
		call.lane.doubted = store.At(now)
		return b.down || earlier == 0 || b.proven < earlier
	case link.Down, link.Gone:
	}
	return true
}
