package engine

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
)

const (
	// MessageMemory is the most that a stored message takes while it is sent.
	MessageMemory = link.MaxInline + streamMemory
	// streamMemory is for the buffers through which a payload is sent.
	streamMemory = 64 << 10
	// usualCall is for a call's goroutines, its connection's buffers and a small payload.
	usualCall = 48 << 10
	// roomPatience is how long even a pull that does not wait may wait for memory.
	roomPatience = 2 * time.Second
)

// Memory returns the node's budget, from which transports claim what they hold for their callers.
func (e *Engine) Memory() *memory.Budget { return &e.memory }

// MemoryOf is about what a message takes while it is sent.
func MemoryOf(m *link.Message) int64 {
	size := envelopeMemory(&m.Envelope)
	if data, inMemory := m.Payload.Bytes(); inMemory {
		return size + int64(cap(data))
	}
	if _, inFile := m.Payload.(*filePayload); inFile {
		return size + streamMemory
	}
	// It is converted as it is read, perhaps from a payload in memory.
	return MessageMemory
}

func envelopeMemory(e *hop.Envelope) int64 {
	const perEnvelope, perAttribute = 1 << 10, 64
	size := perEnvelope + len(e.ID) + len(e.InReplyTo) + len(e.ContentType) + len(e.TraceState) + len(e.Original)
	for _, attributes := range [...]map[string]string{e.Properties, e.CloudEvent} {
		for name, value := range attributes {
			size += perAttribute + len(name) + len(value)
		}
	}
	return int64(size)
}

// takeWithin is takeConverted for a pull. It takes only what its holder has room for, and returns
// the claim on that. A pull that finds nothing keeps no claim, so waiting for messages costs no memory.
func (l *lender) takeWithin(ctx, waiting context.Context, holder string, count int) (loan, *memory.Claim, error) {
	if holder == "" {
		taken, err := l.takeConverted(ctx, count, maxTakeBytes)
		return taken, nil, err
	}
	// A take ends with the message that crosses its limit.
	most := min(int64(count)*MessageMemory, maxTakeBytes+MessageMemory)
	deadline, _ := waiting.Deadline()
	patient, cancel := context.WithTimeout(ctx, max(time.Until(deadline), roomPatience))
	defer cancel()
	defer context.AfterFunc(l.engine.draining, cancel)()
	claim, err := l.engine.memory.Transfers.ClaimUpTo(patient, holder, MessageMemory, most)
	if err != nil {
		return loan{}, nil, err
	}
	taken, err := l.takeConverted(ctx, count, int(claim.Size()-MessageMemory)+1)
	if len(taken.parcels) == 0 {
		claim.Release()
		return taken, nil, err
	}
	size := int64(streamMemory)
	for _, p := range taken.parcels {
		size += MemoryOf(&p.message)
	}
	claim.Resize(size)
	return taken, claim, err
}

// A callRoom is the memory that a call has waited for. Either claim may be nil.
type callRoom struct{ itself, payload *memory.Claim }

func (r callRoom) release() {
	r.payload.Release()
	r.itself.Release()
}

// holdForCall waits until there is room for a parcel during a call to its recipient. If it has to wait,
// it lets go of the payload meanwhile, and then looks anew at whether the message may go.
// isFirst says that roomForCall has claimed nothing for the call itself.
func (d *dispatcher) holdForCall(ctx context.Context, p *parcel, isFirst bool) (room callRoom, mayGo bool) {
	e := d.engine
	payload, waited := e.rules().callMemory(p.Record), false
	claim := func(pool *memory.Pool, size int64) (*memory.Claim, error) {
		holder := e.rules().callHolder(d.queue, p.Record)
		if claim := pool.ClaimNow(holder, size, size); claim != nil {
			return claim, nil
		}
		p.slim()
		waited = true
		return pool.Claim(ctx, holder, size)
	}
	var err error
	// The operator chooses how many routes there are, but parties how many subscriptions.
	if isFirst && isConsumerLink(string(d.queue)) {
		room.itself, err = claim(e.memory.FirstCalls, usualCall)
	}
	if err == nil && payload > 0 {
		room.payload, err = claim(e.memory.Transfers, payload)
	}
	if !waited {
		return room, true
	}
	if err != nil || d.control.paused() {
		return room, false
	}
	err = e.view(func(r store.Reader) {
		if record := r.Record(d.queue.Place(p.number)); record != nil {
			again := e.inspector(r, d.queue).inspect(entry{p.number, record}, unsent)
			p.entry, p.message, mayGo = again.entry, again.message, !again.diverted
		}
	})
	return room, mayGo && err == nil
}

// roomForCall claims memory for a further call of a link, of which a node can have thousands.
// Without room it goes on with fewer calls at once, and asks again when one of them ends.
func (d *dispatcher) roomForCall() (room *memory.Claim, ok bool) {
	if d.running == 0 {
		return nil, true
	}
	perCall := int64(usualCall)
	if d.subscriber != "" {
		room = d.engine.memory.Calls.Empty(d.subscriber)
	} else {
		room = d.engine.memory.RouteCalls.Empty(string(d.queue))
		// A route whose operator has asked for more calls than its share holds must still get them.
		perCall = min(perCall, memory.RouteShare/int64(d.concurrency))
	}
	if !room.Resize(perCall) {
		room.Release()
		return nil, false
	}
	return room, true
}

// callMemory is what a call claims for its payload.
func (r *rules) callMemory(record *store.Record) int64 {
	if route := r.routeOf(record); route != nil && route.Convert != nil {
		return MessageMemory
	}
	if len(record.Data) <= memory.Small {
		return 0
	}
	return int64(len(record.Data))
}

// heldMemory is what a call holds for its payload after any conversion, which callMemory had to guess.
func (p *parcel) heldMemory() int64 {
	size := int64(len(p.Data))
	if p.message.Digest != p.Envelope.Digest {
		size += MemoryOf(&p.message)
	}
	if size <= memory.Small {
		return 0
	}
	return min(size, MessageMemory)
}

// callHolder is who a call counts against: its link, or the party that has subscribed, which may have many links.
func (r *rules) callHolder(queue store.Queue, record *store.Record) string {
	if record.Copy != nil {
		if s, _ := r.wayOf(record.Copy); s != nil && s.Party != Operator {
			return s.Party
		}
	}
	return memory.CallsOf(string(queue))
}
