package engine

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

func (s *stream) Next(ctx context.Context, limit link.Limit) ([]link.Message, error) {
	parcels, err := s.offer(ctx, limit)
	if err != nil {
		return nil, err
	}
	messages := make([]link.Message, 0, len(parcels))
	var grown int64
	for i, p := range parcels {
		if grown > limit.Bytes {
			s.gate.Lock()
			defer s.gate.Unlock()
			return messages, s.withdraw(ctx, p.number, func(*change) {})
		}
		why, err := s.engine.convert(ctx, p)
		if err != nil {
			// None of the batch was sent, so none is to stay in doubt.
			s.gate.Lock()
			defer s.gate.Unlock()
			return nil, errors.Join(err, s.withdraw(context.WithoutCancel(ctx), parcels[0].number, func(*change) {}))
		}
		if why != nil {
			s.findUnconvertible(ctx, parcels[i+1:])
			return messages, s.Refuse(ctx, p.number, why)
		}
		messages = append(messages, p.message)
		grown += max(p.message.Size-p.Envelope.Size, 0)
	}
	return messages, nil
}

// findUnconvertible notes which of the parcels behind a refused one will fail too, so that the next offer
// parks them all in one write. Refusing them one by one would cost all who wait behind two syncs for each.
func (s *stream) findUnconvertible(ctx context.Context, parcels []*parcel) {
	// The messages before the refused one wait meanwhile.
	const patience = 100 * time.Millisecond
	found, began := map[uint64]*hop.Error{}, time.Now()
	for _, p := range parcels {
		if time.Since(began) > patience {
			break
		}
		why, err := s.engine.convert(ctx, p)
		if err != nil {
			break
		}
		if why != nil {
			found[p.number] = why
		}
		p.message = link.Message{} // the converted payload may be large
	}
	s.gate.Lock()
	defer s.gate.Unlock()
	s.unconvertible = found
}

// A batch is what one Next has read.
type batch struct {
	parcels, diverted []*parcel
	// aside are those of diverted that step aside.
	aside []*parcel
	// read is the number up to which it covers the queue.
	read uint64
}

// offer reads a batch. In one write it parks what may not go, which must be durable before a mark
// passes it, and records the rest as in doubt.
func (s *stream) offer(ctx context.Context, limit link.Limit) ([]*parcel, error) {
	s.gate.Lock()
	defer s.gate.Unlock()
	if !s.resumed {
		return nil, errNotResumed
	}
	if !s.isOpen() {
		return nil, nil
	}
	limit.InSequence = limit.InSequence && s.postponesResent()
	if err := s.noteInSequence(ctx, limit.InSequence); err != nil {
		return nil, err
	}
	var b batch
	if err := s.engine.view(func(r store.Reader) { b = s.readBatch(r, limit) }); err != nil {
		return nil, err
	}
	for _, p := range b.aside {
		s.engine.sidings.add(s.queue, p.Record, s.exposureOf(p.entry) != unsent)
	}
	s.room.read.Store(b.read)
	if len(b.parcels)+len(b.diverted) > 0 {
		next := s.marks
		if len(b.parcels) > 0 {
			next.offered = b.parcels[len(b.parcels)-1].number
		}
		err := s.move(ctx, next, func(c *change) {
			for _, p := range b.diverted {
				if p.why != nil {
					c.refuse(s.queue, p.number, p.why)
				} else {
					c.postpone(s, p.number, s.room.whyWaiting(&p.Envelope))
				}
			}
			if s.room.turns.size.Load() > 0 {
				// The line would stand idle until the timer.
				c.wakeWaiters(s.queue)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	s.read = b.read
	for _, p := range b.parcels {
		p.Data = nil
		s.pending = append(s.pending, p.entry)
	}
	return b.parcels, s.recall(ctx, limit.Large)
}

// noteInSequence stores what the peer asks for, since new messages take their turns at the door.
func (s *stream) noteInSequence(ctx context.Context, asked bool) error {
	if asked == s.inSequence {
		return nil
	}
	var value uint64
	if asked {
		value = 1
	}
	err := s.move(ctx, s.marks, func(c *change) { c.SetCount(s.queue.InSequence(), value) })
	if err == nil {
		s.inSequence = asked
	}
	return err
}

func (s *stream) readBatch(r store.Reader, limit link.Limit) batch {
	records := r.Unsettled
	if s.kind != PeerLink && s.read < s.highest {
		records = r.Records
	}
	tail := r.Count(s.queue.Tail())
	b := batch{read: tail}
	inspector := s.engine.inspector(r, s.queue)
	// lowest is the first position diverted in each group, which the view's holds do not show yet.
	lowest := map[store.Lane]uint64{}
	// resending has the groups in which a message that was sent before is postponed.
	resending := map[store.Lane]bool{}
	far, pending := s.room.far.Load(), s.pendingBytes()
	if far != nil {
		// The peer names a flow as full only after a batch, so one batch must not take all of its room.
		limit.Bytes = min(limit.Bytes, max(far.Payloads/2, smallPayload))
	}
	var bytes int64
	var parking budget
	for number, raw := range records(s.queue, s.read+1) {
		record := r.Decode(raw)
		size := int64(r.Weight(raw)-len(record.Data)) + record.Envelope.Size
		if len(b.parcels) > 0 && (len(b.parcels) >= limit.Messages || bytes+size > limit.Bytes) {
			b.read = number - 1
			break
		}
		before := s.exposureOf(entry{number, record})
		p := inspector.inspect(entry{number, record}, before)
		if before == sent && !p.diverted {
			p.why = inspector.rules.wasForRemovedPeer(r, s.queue, p.entry)
			p.diverted = p.why != nil
		}
		if len(lowest) > 0 && (before != sent || resending[record.Lane()]) {
			first, held := lowest[record.Lane()]
			p.diverted = p.diverted || held && first < record.Position
		}
		if why := s.unconvertible[number]; !p.diverted && why != nil {
			p.why, p.diverted = why, true
		}
		if limit.MaxSize != nil {
			p.message.MaxSize = limit.MaxSize(record.Envelope.To)
		}
		// It was queued before the peer asked, and takes its turn when its lane releases it.
		p.diverted = p.diverted || limit.InSequence && before == unsent && lacksTurn(record)
		if !p.diverted && limit.Refuse != nil {
			p.why = limit.Refuse(&p.message)
			p.diverted = p.why != nil
		}
		mayPostpone := before == unsent || s.postponesResent()
		p.diverted = p.diverted || mayPostpone && s.room.isHeldBack(record.Envelope.From, record.Envelope.To)
		p.diverted = p.diverted || before == unsent && s.kind == PeerLink && s.room.isLeaving(record.Envelope.To)
		p.diverted = p.diverted || s.postponesResent() && s.engine.sidings.turnsAway(s.queue, record, far)
		aside := !p.diverted && mayPostpone && s.stepsAside(record, tail-number+1, limit.Large, far, pending+bytes)
		p.diverted = p.diverted || !aside && mayPostpone && s.givesWay(p.entry, tail)
		if before != unsent && s.kind == PeerLink && !record.Envelope.Expires.IsZero() {
			p.message.Resent = true
		}
		if s.kind == PeerLink && !limit.InSequence {
			s.engine.tellPlace(r, record, s.queue, &p.message.Envelope)
		}
		if !p.diverted && !aside {
			b.parcels, bytes = append(b.parcels, p), bytes+size
			continue
		}
		if !parking.spend(r.Weight(raw)) {
			b.read = number - 1
			break
		}
		if first, held := lowest[record.Lane()]; !held || record.Position < first {
			lowest[record.Lane()] = record.Position
		}
		if before != unsent && p.why == nil {
			resending[record.Lane()] = true
		}
		b.diverted = append(b.diverted, p)
		if aside {
			b.aside = append(b.aside, p)
		}
	}
	return b
}
