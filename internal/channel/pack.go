package channel

import (
	"context"
	"errors"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// outcomeShare is the part of a body that outcomes may take before messages are packed.
func (l Limits) outcomeShare() int64 { return max(l.Request/4, maxOutcome) }

// inline is the largest payload that surely fits in a batch beside its outcomes and their framing.
func (l Limits) inline() int64 {
	return min(l.Request-framing-l.outcomeShare()*9/8-maxEnvelope, link.MaxInline)
}

// checkSize returns why a message is too large for the far end, or nil.
func (l Limits) checkSize(m *link.Message) *hop.Error {
	if m.Size > l.Message {
		return errOverLimit(m.Size, l)
	}
	return nil
}

func (b *outgoing) room(limits Limits) int64 { return limits.Request - framing - int64(len(b.frames)) }

func (s *sender) packOutcomes(b *outgoing, limits Limits) error {
	if !wake.Fired(s.Outcomes.Ready(b.Outcomes)) {
		return nil
	}
	claim := s.claim(b, maxOutcome, limits.outcomeShare())
	if claim == nil {
		return nil
	}
	defer func() { claim.Resize(int64(len(b.frames))) }()
	outcomes, through, err := s.Outcomes.Next(b.Outcomes, int(claim.Size()))
	if err != nil || len(outcomes) == 0 {
		return err
	}
	for i := range outcomes {
		b.frames = b.frames.Outcome(&outcomes[i])
	}
	b.Outcomes = through
	return nil
}

// packBulk adds messages or a fragment. While there are both, they take turns.
func (s *sender) packBulk(ctx context.Context, b *outgoing, limits Limits) error {
	if len(s.taken) == 0 && s.lineIsFull() {
		return nil
	}
	// The receiver would drop an upload's fragments for those of a payload that keeps its place, and the other way round.
	if s.uploadsTurn && len(s.taken) == 0 {
		s.uploadsTurn = false
		if err := s.packUpload(ctx, b, limits); err != nil || b.bulky {
			return err
		}
	}
	if err := s.packMessages(ctx, b, limits); err != nil || b.bulky || len(s.taken) > 0 {
		s.uploadsTurn = true
		return err
	}
	if err := s.packUpload(ctx, b, limits); err != nil || b.bulky {
		return err
	}
	s.unblock()
	return nil
}

// packMessages adds as many messages as fit, or one fragment of the first.
func (s *sender) packMessages(ctx context.Context, b *outgoing, limits Limits) (err error) {
	if len(s.taken) == 0 {
		limit := link.Limit{Messages: limits.Batch, Bytes: b.room(limits), InSequence: limits.InSequence, Refuse: limits.checkSize}
		if s.line.IsSlow() {
			limit.Bytes = min(limit.Bytes, s.line.Window())
		}
		if s.Room != nil {
			s.Room.TakeTurns(s.line.Turn())
		}
		if s.Siding != nil {
			limit.Large = s.line.Portion()
		}
		if s.taken, err = s.Queue.Next(ctx, limit); err != nil {
			return err
		}
	}
	// A program's queue does not ask Refuse, and the limit may have changed since these were taken.
	if i := slices.IndexFunc(s.taken, func(m link.Message) bool { return m.Size > limits.Message }); i >= 0 {
		if err := s.refuse(ctx, i, errOverLimit(s.taken[i].Size, limits)); err != nil {
			return err
		}
	}
	b.reserve(s.taken, limits)
	for count := 0; len(s.taken) > 0 && count < limits.Batch; count++ {
		m := &s.taken[0]
		var packed bool
		// A payload that was begun in fragments ends in them, or the receiver would be left with those.
		if m.Size <= limits.inline() && s.uploads.expected.held(m.Digest) == 0 {
			packed, err = b.addMessage(m, limits)
		} else if count == 0 {
			packed, err = s.packLarge(b, m, limits)
		}
		if why, ok := errors.AsType[*hop.Error](err); ok && why.Code == hop.Damaged {
			return s.refuse(ctx, 0, why)
		}
		if err != nil || !packed {
			return err
		}
		b.Messages, b.bulky, s.taken = m.Number, true, s.taken[1:]
	}
	return nil
}

// packLarge adds the next fragment of m to b or, after the last, m itself.
func (s *sender) packLarge(b *outgoing, m *link.Message, limits Limits) (packed bool, err error) {
	if !s.uploads.holdsWhole(m) {
		return false, s.addFragment(b, m, link.MaxInline, limits)
	}
	if err := s.uploads.cutterOf(m).Check(); err != nil {
		return false, err
	}
	s.uploads.addAssembled(b, m, limits)
	return true, nil
}

// refuse makes a dead letter of a message that is in no batch. The queue offers the later ones again.
func (s *sender) refuse(ctx context.Context, i int, why *hop.Error) error {
	number := s.taken[i].Number
	s.taken = s.taken[:i]
	return s.Queue.Refuse(ctx, number, why)
}

// usualEnvelope is a guess at what a message takes beside its payload.
const usualEnvelope = 160

// reserve spares a full batch being copied five times over as it grows.
func (b *outgoing) reserve(messages []link.Message, limits Limits) {
	var size int64
	for i := range messages {
		size += min(messages[i].Size, link.MaxInline) + usualEnvelope
	}
	b.frames = slices.Grow(b.frames, int(max(min(size, b.room(limits)), 0)))
}

func (b *outgoing) addMessage(m *link.Message, limits Limits) (packed bool, err error) {
	if m.Size > b.room(limits) {
		return false, nil
	}
	payload, err := link.ReadAll(m.Payload)
	if err != nil {
		return false, err
	}
	before := len(b.frames)
	if b.frames = b.frames.Message(&m.Envelope, payload); b.room(limits) < 0 {
		b.frames = b.frames[:before]
	}
	return len(b.frames) > before, nil
}
