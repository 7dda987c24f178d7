package engine

import (
	"maps"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Most messages are judged before the writer is asked. The writer itself judges those that get their turn
// later, those that a request has put off, and those that the node makes. Everybody waits for it, so it does that
// in steps, one in each change.
const (
	// stepCost is the cost of filters and copies beyond which a change begins no more. That is some milliseconds.
	stepCost = 50_000
	// bytesPerCost prices the decoding of a body, and the writing of copies.
	bytesPerCost = 16
	// stepPause lets other lanes go before the one that has had a step.
	stepPause = 10 * time.Millisecond

	maxUnfinished      = 256
	unfinishedLifetime = time.Minute
)

// unfinishedJudgements holds what earlier steps have found. It belongs to the writer, and can be lost at any time.
type unfinishedJudgements map[unfinishedKey]unfinishedJudgement

type unfinishedKey struct {
	Ref
	storedAt store.Time
}

type unfinishedJudgement struct {
	judgement
	lastStep store.Time
}

// judgeInSteps reports whether a record is ready to be published. If not, the caller keeps it, and asks again at nextStep.
func (c *change) judgeInSteps(record *store.Record) bool {
	audience := c.rules.audienceOf(record)
	if !record.Unjudged || c.judged.isBy(record, audience) {
		return true
	}
	unfinished, key := c.engine.unfinished, unfinishedKey{record.Ref(), record.StoredAt}
	earlier := unfinished[key].judgement
	delete(unfinished, key)
	if c.judged != nil && c.judged.record == record {
		earlier = *c.judged
	}
	j := earlier.carryOver(record, audience)
	if c.step(j, c.engine.candidate(record)) {
		c.judged = j
		return true
	}
	// One that has had no step yet would only take the place of another.
	if !j.begun {
		return false
	}
	if len(unfinished) == maxUnfinished {
		maps.DeleteFunc(unfinished, func(_ unfinishedKey, u unfinishedJudgement) bool { return c.now.Sub(u.lastStep) > unfinishedLifetime })
	}
	if len(unfinished) < maxUnfinished {
		j.record = nil // it may hold a large payload
		unfinished[key] = unfinishedJudgement{*j, c.now}
	}
	return false
}

// step runs as many of a judgement's filters as the change can still afford, and reports whether that was all.
func (c *change) step(j *judgement, candidate *link.Candidate) (finished bool) {
	left := stepCost - c.filterCost
	if left <= 0 {
		return false
	}
	finished = j.run(candidate, left)
	c.filterCost += candidate.Cost
	if finished {
		c.filterCost += j.fanOut() / bytesPerCost
	}
	// This is counted afterwards, or a large body would leave nothing for the filters.
	if candidate.Body != nil {
		c.filterCost += int(min(candidate.Payload.Size(), link.MaxInline)) / bytesPerCost
	}
	if c.filterCost >= stepCost {
		c.steppedLane = j.record.Lane()
	}
	return finished
}

// nextStep is when to go on with a lane that the change could not finish.
func (c *change) nextStep(lane store.Lane) store.Time {
	if later, putOff := c.later[lane]; putOff {
		delete(c.later, lane)
		return c.joinLine(later)
	}
	if lane == c.steppedLane {
		return c.now.Add(stepPause)
	}
	return c.now
}
