package engine

import (
	"context"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Leased returns one message of a live lease, as the pull did. If that takes a whole conversion,
// as after a restart or a reload, the holder waits for its turn until patient ends.
func (e *Engine) Leased(ctx, patient context.Context, holder, reader, name, leaseID string, number uint64) (link.Message, error) {
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return link.Message{}, err
	}
	defer e.mailboxes.release(m)
	m.gate.Lock()
	l := m.leases[leaseID]
	m.gate.Unlock()
	if l == nil {
		return link.Message{}, errLeaseUnknown()
	}
	var record *store.Record
	i := slices.IndexFunc(l.parcels, func(p *parcel) bool { return p.number == number })
	if i >= 0 {
		if err := e.view(func(r store.Reader) { record = r.Record(m.queue.Place(number)) }); err != nil {
			return link.Message{}, err
		}
	}
	if record == nil {
		return link.Message{}, hop.Errorf(hop.NotFound, "this lease holds no message numbered %d", number)
	}
	if e.isSpoilt(record.File) {
		return link.Message{}, errDamaged()
	}
	return m.convertAgain(ctx, patient, holder, l.parcels[i], record)
}

// convertAgain returns the message of a lent parcel, and leaves the result with that parcel for the next request.
func (m *mailbox) convertAgain(ctx, patient context.Context, holder string, lent *parcel, record *store.Record) (link.Message, error) {
	e, stored := m.engine, entry{lent.number, record}
	route := e.rules().routeOf(record)
	if !route.converts() {
		return e.outbound(stored), nil
	}
	if !m.resultOf(lent).isOf(route) {
		turn, err := e.checks.Claim(patient, holder, 1)
		if err != nil {
			return link.Message{}, err
		}
		defer turn.Release()
	}
	// Another request may have left a result while this one waited.
	p := &parcel{entry: stored, message: e.outbound(stored), result: m.resultOf(lent)}
	message, err := p.converted(ctx, route)
	m.gate.Lock()
	defer m.gate.Unlock()
	lent.result = p.result
	return message, err
}

func (m *mailbox) resultOf(lent *parcel) *conversionResult {
	m.gate.Lock()
	defer m.gate.Unlock()
	return lent.result
}
