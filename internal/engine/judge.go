package engine

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
)

// A request runs its recipients' filters before it asks the writer, since everybody waits for that. It runs only cheap ones,
// and few. The others are left to catchUp. Costs are in CEL's units.
const (
	// unitTime is about how long a unit takes. Work that takes longer than its price says is charged by its time.
	unitTime = 200 * time.Nanosecond
	// A request may spend requestCost, and messageCost for each of its messages, which is about what storing one takes.
	requestCost    = 50_000
	messageCost    = 500
	maxRequestCost = 500_000
	// costlyFrom is the cost of a run after which no request runs that filter, until it has been cheaper again.
	costlyFrom = 5000
	// filterPatience is how long a request waits for one filter, before it leaves that to catchUp.
	filterPatience = 10 * time.Millisecond
)

// costOfTime is capped, so that a process that was suspended during a run does not rest for as long afterwards.
func costOfTime(took time.Duration) int {
	const longestRun = 3 * time.Second
	return int(min(took, longestRun) / unitTime)
}

// A judgement is what some subscribers' filters say of a record.
type judgement struct {
	record   *store.Record
	audience []*subscriber
	verdicts []verdict
}

type verdict struct {
	// known is false until the filter has run.
	known, matches bool
	err            error
}

// verdictOf returns what is known of the subscriber at some index of a record's present audience. j may be nil.
func (j *judgement) verdictOf(record *store.Record, index int, s *subscriber) verdict {
	switch {
	case s.filter == nil:
		return verdict{known: true, matches: true}
	case j != nil && j.record == record && index < len(j.audience) && j.audience[index].filter == s.filter:
		return j.verdicts[index]
	}
	return verdict{}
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

// judgeAhead runs the filters that a request can afford.
// It ends with ctx, or the repeats of a request that has timed out would pile up.
func (e *Engine) judgeAhead(ctx context.Context, arrivals []arrival, submissions []link.Submission) error {
	rules, left := e.rules(), min(requestCost+messageCost*len(arrivals), maxRequestCost)
	for i := range arrivals {
		a := &arrivals[i]
		audience := rules.audienceOf(&a.record)
		if audience == nil || a.fault != nil || a.forbidden != nil || left <= 0 {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		a.judged = &judgement{record: &a.record, audience: audience, verdicts: make([]verdict, len(audience))}
		left -= len(audience) + e.runCheapFilters(a.judged, submissions[i].Payload, left)
	}
	return nil
}

// runCheapFilters begins no filter once they have cost so much, and returns what they have cost.
func (e *Engine) runCheapFilters(j *judgement, payload link.Payload, mostCost int) int {
	candidate := &link.Candidate{Envelope: &j.record.Envelope, Payload: payload, Patience: filterPatience}
	var room *memory.Claim
	var asked bool
	var noRoom error
	for i, s := range j.audience {
		if s.filter == nil || s.filter.costly.Load() || candidate.Cost >= mostCost {
			continue
		}
		if s.filter.mayReadBody && !asked {
			asked = true
			room, noRoom = e.roomForBody(candidate)
		}
		// Another party's slow filter may have the memory, and the sender is not to wait for that.
		if s.filter.mayReadBody && noRoom != nil {
			continue
		}
		j.verdicts[i] = s.filter.judge(candidate)
	}
	room.Release()
	return candidate.Cost
}

// judgeKept runs one filter on a stored record, and returns the cost too, with that of compiling it and decoding the body.
// The verdict is always known.
func (e *Engine) judgeKept(f *filter, record *store.Record) (v verdict, cost int) {
	const bytesPerCost = 16
	candidate := &link.Candidate{Envelope: &record.Envelope, Payload: e.outbound(entry{Record: record}).Payload}
	if f != nil && f.mayReadBody {
		room, _ := e.roomForBody(candidate) // only a patience can make it fail
		defer room.Release()
		cost = int(min(record.Envelope.Size, link.MaxInline)) / bytesPerCost
	}
	began := time.Now()
	v = f.judge(candidate)
	return v, max(cost+candidate.Cost, costOfTime(time.Since(began)))
}
