package engine

import (
	"math"
	"math/rand/v2"
	"time"
)

// A RetryPolicy says when a failed message, or a link that is down, is tried again.
type RetryPolicy struct {
	// A message becomes a dead letter after Attempts attempts, or once For has passed since its
	// first failure. Zero sets no such limit. A link that is down is tried for ever.
	Attempts int
	For      time.Duration
	// The wait starts at Interval and is multiplied by Backoff each time, up to MaxInterval.
	Interval, MaxInterval time.Duration
	Backoff               float64
	// Probe is the longest wait while the link is down.
	Probe time.Duration
	// NeedsProof has a mailbox's lapsed leases count only while its reader acknowledges others.
	NeedsProof bool
}

// DefaultRetry returns the policy of a link whose route says nothing.
func DefaultRetry(kind Kind) RetryPolicy {
	policy := RetryPolicy{For: 72 * time.Hour, Interval: time.Second, MaxInterval: time.Hour, Backoff: 2, Probe: 2 * time.Second}
	if kind == Webhook || kind == AS4 {
		policy.Probe = 10 * time.Second
	}
	policy.NeedsProof = kind == Mailbox
	return policy
}

// exhausted reports whether a message that has failed so many times, the first so long ago, is given up.
func (p RetryPolicy) exhausted(failures int, since time.Duration) bool {
	return p.Attempts > 0 && failures >= p.Attempts || p.timeLeft(since) == 0
}

// timeLeft is how long a message that first failed so long ago may still be tried.
func (p RetryPolicy) timeLeft(since time.Duration) time.Duration {
	if p.For == 0 {
		return math.MaxInt64
	}
	return max(p.For-since, 0)
}

// delay is the wait after so many failures. Up to a fifth is taken off at random, so that
// what failed together is not tried together.
func (p RetryPolicy) delay(failures int) time.Duration {
	full := min(float64(p.Interval)*math.Pow(max(p.Backoff, 1), float64(failures-1)), float64(p.MaxInterval))
	return time.Duration(full * (1 - rand.Float64()/5))
}

// probeDelay is the wait after so many failures of the link itself. It starts short, since most
// outages are one broken connection.
func (p RetryPolicy) probeDelay(failures int) time.Duration {
	return RetryPolicy{Interval: 50 * time.Millisecond, MaxInterval: p.Probe, Backoff: 2}.delay(failures)
}
