package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

const (
	// A payload of fewer than sharedFrom bytes costs less to repeat than to look up.
	sharedFrom = 256
	// maxFanOut bounds the copies that a request makes in its own change. The messages beyond that are put off.
	maxFanOut = 256 << 20
	// copyOverhead is about what a copy takes besides its payload and its attributes.
	copyOverhead = 512
)

// maxRejudgings is how often a request is judged again, off the writer, because a subscription has
// changed meanwhile. After that the writer does it in steps, so that changes cannot starve a sender.
const maxRejudgings = 3

var errRejudge = errors.New("a subscription has changed since the request was judged")

// A judgement is what some subscribers' filters say of a record. It counts only while they are in force.
type judgement struct {
	record   *store.Record
	audience []*subscriber
	verdicts []verdict
	// begun says that a filter has run.
	begun bool
	// putOff is set, in place of audience and verdicts, if the request has left the record to the writer.
	putOff time.Duration
}

func (j *judgement) isPutOff() bool { return j != nil && j.putOff > 0 }

type verdict struct {
	// known is false until the filter has run.
	known, matches bool
	err            error
}

// audienceOf returns the subscribers that judge a record.
func (r *rules) audienceOf(record *store.Record) []*subscriber {
	if audience := r.subscribers.byRecipient[record.Envelope.To]; audience != nil && r.isCopied(record) {
		return audience
	}
	return nil
}

// isCopied is never true of a copy, so there is no loop. A repeat is only for the recipient's route,
// and so is a replay if there is one.
func (r *rules) isCopied(record *store.Record) bool {
	why := record.Envelope.Derived
	return record.Copy == nil && record.Back != OwnFront && why != hop.Repeat && (why != hop.Replay || r.wayOut(record) == &r.topic)
}

func (e *Engine) candidate(record *store.Record) *link.Candidate {
	return &link.Candidate{Envelope: &record.Envelope, Payload: e.outbound(entry{Record: record}).Payload}
}

// carryOver begins a judgement by an audience, with what an earlier one knows of the same filters. That one may be nil.
func (j *judgement) carryOver(record *store.Record, audience []*subscriber) *judgement {
	next := &judgement{record: record, audience: audience, verdicts: make([]verdict, len(audience))}
	if j == nil || len(j.audience) == 0 {
		return next
	}
	next.begun = j.begun
	known := map[*filter]verdict{}
	for i, s := range j.audience {
		known[s.filter] = j.verdicts[i]
	}
	for i, s := range audience {
		next.verdicts[i] = known[s.filter]
	}
	return next
}

// run finds the verdicts that are missing, and reports whether it has all. It begins no filter once they have cost so much.
func (j *judgement) run(candidate *link.Candidate, mostCost int) (finished bool) {
	for i, s := range j.audience {
		if j.verdicts[i].known {
			continue
		}
		if s.filter != nil && candidate.Cost >= mostCost {
			return false
		}
		j.verdicts[i] = s.filter.judge(candidate)
		j.begun = j.begun || s.filter != nil
	}
	return true
}

// fanOut is the weight of the copies that the record may get. One that has to wait for its turn is judged again then.
func (j *judgement) fanOut() int {
	count := 0
	for _, v := range j.verdicts {
		if v.matches || j.record.Envelope.Sequence != 0 {
			count++
		}
	}
	return count * weight(j.record)
}

// shares reports whether the copies are to have one payload between them.
func (j *judgement) shares() bool {
	matches := 0
	for _, v := range j.verdicts {
		if v.matches {
			matches++
		}
	}
	return matches > 1 && len(j.record.Data) >= sharedFrom
}

// judgeAhead runs the filters before the writer is asked, since every sender waits for that.
// It ends with ctx, or the repeats of a request that has timed out would pile up.
func (e *Engine) judgeAhead(ctx context.Context, arrivals []arrival, submissions []link.Submission, spent *filterSpending) error {
	rules, total := e.rules(), 0
	for i := range arrivals {
		a := &arrivals[i]
		audience := rules.audienceOf(&a.record)
		if audience == nil || a.fault != nil || a.forbidden != nil {
			a.judged = nil
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if !a.judged.isBy(&a.record, audience) {
			e.judgeOrPutOff(a, audience, submissions[i].Payload, spent)
		}
		fanOut := a.judged.fanOut()
		total += fanOut
		if fanOut > 0 && total > maxFanOut {
			a.judged = &judgement{record: &a.record, putOff: timeInSteps(fanOut / bytesPerCost)}
		}
	}
	return nil
}

func (e *Engine) judgeOrPutOff(a *arrival, audience []*subscriber, payload link.Payload, spent *filterSpending) {
	to := a.record.Envelope.To
	if spent.putOff(to) == 0 {
		candidate := &link.Candidate{Envelope: &a.record.Envelope, Payload: payload}
		a.judged = a.judged.carryOver(&a.record, audience)
		if e.judgeInTurn(a.judged, candidate, requestCost) {
			spent.add(to, candidate.Cost)
			return
		}
		// The filters that have not run are taken to cost as much each as those that have.
		ran := slices.IndexFunc(a.judged.verdicts, func(v verdict) bool { return !v.known })
		spent.add(to, candidate.Cost*len(audience)/ran)
	}
	a.judged = &judgement{record: &a.record, putOff: spent.putOff(to)}
}

// weight is about what each copy of a record takes, apart from a payload that they share.
func weight(record *store.Record) int {
	bytes := copyOverhead + min(len(record.Data), sharedFrom)
	for _, attributes := range []map[string]string{record.Envelope.Properties, record.Envelope.CloudEvent} {
		for name, value := range attributes {
			bytes += len(name) + len(value)
		}
	}
	return bytes
}

// outdates reports whether any of the arrivals was judged by subscribers that are no longer in force.
func (r *rules) outdates(arrivals []arrival) bool {
	for i := range arrivals {
		a := &arrivals[i]
		if a.fault == nil && a.forbidden == nil && !a.judged.isPutOff() && !a.judged.isBy(&a.record, r.audienceOf(&a.record)) {
			return true
		}
	}
	return false
}

func (j *judgement) isBy(record *store.Record, audience []*subscriber) bool {
	return audience == nil || j != nil && j.record == record && slices.Equal(j.audience, audience)
}
