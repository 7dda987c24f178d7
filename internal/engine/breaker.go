package engine

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

const (
	// outageGroups is how many different groups must fail in a row for a link to count as down, or a flow as failing.
	outageGroups = 10
	// resumedFailures is how many failures in a row are put down to their messages once an operator has
	// resumed a link that such failures brought down.
	resumedFailures = 10_000

	// While a link is down and its messages may be to blame, each flow gets maxTrials messages tried
	// without waiting for a probe. Such calls are trialInterval apart.
	maxTrials     = 3
	trialInterval = 250 * time.Millisecond

	// proofLifetime is how long one flow's success shows that another's failures are not the receiver's.
	proofLifetime = time.Minute
	// failingInterval is the pause between the calls of flows that keep failing on a link that is up.
	failingInterval = 10 * time.Millisecond
)

// A purpose says why a call is made.
type purpose uint8

const (
	// ordinary is a call on a link that is up.
	ordinary purpose = iota
	// probe is the one call at a time that asks whether a link is still down.
	probe
	// trial asks whether what holds for one flow holds for another: that the link is down, or that it is up.
	trial
)

// An attempt is one call of a courier.
type attempt struct {
	*parcel
	link.Result
	began   store.Time
	purpose purpose
	// local says that no call was made, so that the result tells nothing of the link.
	local bool
}

// mayBeTheMessage reports whether the call failed in a way that its message could have caused.
func (a *attempt) mayBeTheMessage() bool {
	return a.Verdict == link.Retry || a.Verdict == link.Unanswered
}

// asksFlowToWait reports whether the call's Retry-After is for its whole flow. With an ordinary error
// it is for the message alone, or one bad message would stop its flow each time that it is tried.
func (a *attempt) asksFlowToWait() bool {
	if a.Verdict == link.Retry {
		return a.lane.window.health.isFailing()
	}
	return a.Verdict == link.Unanswered || a.wasDenied()
}

// flowHealth is what a breaker knows of one flow.
type flowHealth struct {
	// failures counts the different messages that have failed, from failingSince to failedAt, with no success between.
	failures               int
	failingSince, failedAt store.Time
	// setBackAt is when the flow was last held back in place of the link.
	setBackAt store.Time
	probes    int
}

func (h *flowHealth) isFailing() bool { return h.failures >= outageGroups }

// A breaker tells a link that is down from a flow that is failing, and both from a message that is bad.
// Only a probe or a trial can bring a link up.
type breaker struct {
	policy  RetryPolicy
	down    bool
	probing bool
	probes  int
	// probeAt, trialAt and failingAt are the earliest times for a probe, a trial, and a call of a failing flow.
	probeAt, trialAt, failingAt time.Time
	// streak lists the groups that have failed since the last success.
	streak []store.Lane
	// excused is what is left of resumedFailures.
	excused int
	// unsure says that the messages or flows tried so far, and not the link, may be what is wrong.
	unsure bool
	// proven is when the latest successful call began. It speaks for the receiver until proofEnds.
	proven      store.Time
	proofEnds   time.Time
	resumptions int
	// witnesses has the latest last, and setbacks counts those since any flow's success.
	witnesses []witness
	setbacks  int
}

// heedOperator cuts the wait short if an operator has resumed the link.
func (b *breaker) heedOperator(now time.Time, resumptions int, windows []*window) {
	if resumptions == b.resumptions {
		return
	}
	b.resumptions, b.probes, b.probeAt = resumptions, 0, now
	for _, w := range windows {
		w.denial.count, w.denial.notBefore = min(w.denial.count, 1), now
		w.notBefore = now
	}
	if len(b.streak) >= outageGroups {
		b.streak, b.excused = b.streak[:0], resumedFailures
	}
}

// permit returns what a flow's next call would be for, and how long it has to wait.
func (b *breaker) permit(w *window, now time.Time) (purpose, time.Duration) {
	why, wait := b.permitByHealth(w, now)
	return why, max(wait, w.notBefore.Sub(now))
}

func (b *breaker) permitByHealth(w *window, now time.Time) (purpose, time.Duration) {
	until := func(at time.Time) time.Duration { return max(at.Sub(now), 0) }
	switch {
	case w.isDenied():
		return b.permitDenied(w, now)
	case !b.down && (!w.health.isFailing() || b.excused > 0):
		return ordinary, 0
	case !b.down && w.out > 0:
		return ordinary, time.Hour
	case !b.down:
		return ordinary, until(b.failingAt)
	}
	wait := until(b.probeAt)
	if b.probing {
		wait = time.Hour
	}
	if b.unsure && w.health.failures < maxTrials && w.out == 0 && (len(w.ready) > 0 || len(w.bench) == 0) {
		if sooner := until(b.trialAt); sooner < wait {
			return trial, sooner
		}
	}
	return probe, wait
}

// begin records that a call is about to be made.
func (b *breaker) begin(w *window, why purpose, now time.Time) {
	switch why {
	case probe:
		b.probing = true
		w.health.probes++
	case trial:
		b.trialAt, b.failingAt = now.Add(trialInterval), now.Add(failingInterval)
	case ordinary:
	}
}

// wantsNewest has every other probe of a flow taken from the far end of its backlog, past a run of bad messages.
func (b *breaker) wantsNewest(w *window) bool {
	return b.unsure && !w.isDenied() && w.health.probes%2 == 0
}

// judge reports whether the link is to blame for how a call ended, if only for that call's flow.
func (b *breaker) judge(call *attempt, now time.Time) (blamed bool) {
	if call.purpose == probe {
		b.probing = false
	}
	if call.local {
		return false
	}
	b.noteWitness(call, now)
	w := call.lane.window
	asked := now.Add(min(call.RetryAfter, maxRetryAfter))
	if call.mayBeTheMessage() {
		b.noteFailure(call, now)
	}
	if call.asksFlowToWait() {
		w.waitUntil(asked)
	}
	if call.wasDenied() {
		if b.noteDenial(call, now) {
			return true
		}
	} else if call.purpose != ordinary {
		w.denial = denial{}
	}
	if !b.blames(call, now) {
		if call.purpose != ordinary {
			b.down, b.probes = false, 0
		}
		return false
	}
	if call.Verdict == link.Retry {
		w.waitUntil(asked)
	}
	if b.setBack(call, now) {
		return true
	}
	// Calls that were under way when the link went down tell nothing new.
	if call.purpose != ordinary || !b.down {
		b.unsure = call.mayBeTheMessage() || call.wasDenied()
	}
	if call.purpose == probe || !b.down {
		b.down, b.probes = true, b.probes+1
		b.probeAt = now.Add(b.policy.probeDelay(b.probes))
	}
	if call.Verdict == link.Down && asked.After(b.probeAt) {
		b.probeAt = asked
	}
	return true
}

func (b *breaker) noteFailure(call *attempt, now time.Time) {
	health := &call.lane.window.health
	if health.failingSince == 0 {
		health.failingSince = store.At(now)
	}
	health.failedAt = store.At(now)
	if call.Attempts() > 0 {
		return
	}
	// A flow that was getting through has stopped doing so, which may be the receiver's fault.
	if health.failures == 0 {
		b.proofEnds = now
	}
	health.failures++
}

// failsAlone reports whether a flow keeps failing while the receiver takes the messages of another.
func (b *breaker) failsAlone(health *flowHealth, now time.Time) bool {
	return !b.down && health.isFailing() && b.proven >= health.failingSince && now.Before(b.proofEnds)
}

func (b *breaker) blames(call *attempt, now time.Time) bool {
	health := &call.lane.window.health
	if call.mayBeTheMessage() && b.failsAlone(health, now) {
		b.failingAt = now.Add(failingInterval)
		return false
	}
	switch call.Verdict {
	case link.Done, link.Sent:
		b.streak, b.excused = b.streak[:0], 0
		b.proven, b.proofEnds = max(b.proven, call.began), now.Add(proofLifetime)
		*health = flowHealth{}
		return false
	case link.Refuse:
		return false
	case link.Retry:
		if b.excused > 0 {
			b.excused--
			return false
		}
		// A failing flow's retries count too, or a backlog of them would go on at full speed for ever.
		counts := call.Failures == 0 || health.isFailing()
		if lane := call.Lane(); len(b.streak) < outageGroups && counts && !slices.Contains(b.streak, lane) {
			b.streak = append(b.streak, lane)
		}
		return len(b.streak) >= outageGroups
	case link.Unanswered:
		// The message is to blame only if another got through between two of its failures.
		earlier := max(call.lane.doubted, call.LastFailure)
		call.lane.doubted = store.At(now)
		return b.down || earlier == 0 || b.proven < earlier
	case link.Down, link.Denied, link.Gone:
	}
	return true
}
