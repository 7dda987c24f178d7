package engine

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A parcel is a queued record on its way out.
type parcel struct {
	entry
	message link.Message
	// diverted says that it may not go: it has failed, if there is a reason, or its group is held.
	diverted bool
	why      *hop.Error
	// lane is set by a lender.
	lane *lane
	// result is set if the route's conversion gave a payload that is not in memory. In a lease, the lender's gate guards it.
	result *conversionResult
}

// A conversionResult describes what a route has made of a payload.
type conversionResult struct {
	link.Measure
	route *Route
}

// An inspector decides, within one view, which queued records may go out. Streams and leases share it.
type inspector struct {
	engine *Engine
	rules  *rules
	reader store.Reader
	source store.Queue
	now    time.Time
	// holds is nil while no lane is held.
	holds map[store.Lane]*store.Hold
}

func (e *Engine) inspector(r store.Reader, queue store.Queue) *inspector {
	i := &inspector{engine: e, rules: e.rules(), reader: r, source: queue, now: e.now()}
	if r.Count(store.HeldLanes) > 0 {
		i.holds = map[store.Lane]*store.Hold{}
	}
	return i
}

// An exposure says how far a record had come before a rewind.
type exposure uint8

const (
	unsent exposure = iota
	// maybeSent may have arrived, so it cannot be said to have expired.
	maybeSent
	// sent has had its turn in its group, too.
	sent
)

// inspect checks whether a record may go out.
func (i *inspector) inspect(e entry, before exposure) *parcel {
	p := &parcel{entry: e, message: i.engine.outbound(e)}
	switch {
	case p.message.Payload.Digest() != e.Envelope.Digest || i.engine.isSpoilt(e.File):
		p.why = errDamaged()
	case before == sent:
		hold := i.holdOf(e.Record)
		p.diverted = hold != nil && hold.Resending && !hold.Passes(e.Position)
	case before == unsent && i.rules.expired(e.Record, i.now) && !mayHaveLeft(i.reader, i.source, e.Record):
		p.why = i.rules.errExpired(e.Record)
	case before == unsent && i.rules.orphaned(e.Record) != nil:
		p.why = i.rules.orphaned(e.Record)
	case before == unsent && i.rules.lostCaller(i.source, e.Record) != nil:
		p.why = i.rules.lostCaller(i.source, e.Record)
	case before == unsent && i.rules.isStray(i.source, e.Record):
		p.diverted = true
	default:
		hold := i.holdOf(e.Record)
		p.diverted = hold != nil && !hold.Passes(e.Position)
		if !p.diverted {
			p.why = i.rules.checkUncleared(i.reader, e.Record)
		}
	}
	p.diverted = p.diverted || p.why != nil
	return p
}

// holdOf returns the hold on a record's group, or nil.
func (i *inspector) holdOf(record *store.Record) *store.Hold {
	if i.holds == nil || !record.Grouped() {
		return nil
	}
	lane := record.Lane()
	hold, known := i.holds[lane]
	if !known {
		hold = i.reader.Hold(lane)
		i.holds[lane] = hold
	}
	return hold
}

func (r *rules) expired(record *store.Record, now time.Time) bool {
	deadline := r.deadline(record)
	return !deadline.IsZero() && store.At(deadline) <= store.At(now)
}

func (r *rules) errExpired(record *store.Record) *hop.Error {
	return hop.Errorf(hop.Expired, "it was not delivered by %s", r.deadline(record).UTC().Format(time.RFC3339))
}

func (r *Route) converts() bool { return r != nil && r.Convert != nil }

// isOf is false after a reload, which may have changed the conversion.
func (c *conversionResult) isOf(route *Route) bool { return c != nil && c.route == route }

// convert applies the route's conversion, if it has one. It can take long, so no lock may be held.
// why is what the message fails for. An error says only that ctx has ended, which is no fault of the message.
func (e *Engine) convert(ctx context.Context, p *parcel) (why *hop.Error, err error) {
	return p.convertBy(ctx, e.rules().routeOf(p.Record))
}

// convertBy is convert by a given route. If the parcel has a result of that route, the payload is not measured again.
func (p *parcel) convertBy(ctx context.Context, route *Route) (why *hop.Error, err error) {
	if !route.converts() {
		return nil, nil
	}
	if p.result.isOf(route) {
		p.message.Converted = &p.result.Measure
	}
	switch err := route.Convert(ctx, &p.message); {
	case err == nil:
		if _, inMemory := p.message.Payload.Bytes(); !inMemory {
			p.result = &conversionResult{link.Measure{Size: p.message.Size, Digest: p.message.Digest}, route}
		}
		return nil, nil
	case ctx.Err() != nil:
		return nil, hop.Errorf(hop.Unavailable, "the conversion was cut off")
	case hop.CodeOf(err) == "":
		return hop.Errorf(hop.ConversionFailed, "%v", err), nil
	default:
		return asError(err), nil
	}
}

// converted returns a parcel's message for a request that only reads it.
func (p *parcel) converted(ctx context.Context, route *Route) (link.Message, error) {
	why, err := p.convertBy(ctx, route)
	if why != nil {
		return link.Message{}, why
	}
	return p.message, err
}

// inMemory is how much memory the parcel's payload takes.
func (p *parcel) inMemory() int {
	data, _ := p.message.Payload.Bytes()
	return len(data)
}

// slim drops the payload and the attributes from memory. Settling does not need them, and diverting reads them again.
func (p *parcel) slim() {
	p.Slim()
	p.message = link.Message{}
}

func (c *change) divertAll(queue store.Queue, parcels []*parcel) {
	for _, p := range parcels {
		c.divert(queue, c.reload(queue, p.number), p.why)
	}
}

// reload reads a record that its consumer has claimed, and that nothing else can therefore have moved.
// A change works on its own copy, so that one which fails leaves the consumer's as it was.
func (c *change) reload(queue store.Queue, number uint64) entry {
	record := c.Record(queue.Place(number))
	if record == nil {
		c.Abort(hop.Errorf(hop.Damaged, "record %d of queue %q is missing", number, queue))
	}
	return entry{number, record}
}
