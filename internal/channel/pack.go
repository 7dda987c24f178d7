package channel

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// outcomeShare is the part of a body that outcomes may take before messages are packed.
func (l Limits) outcomeShare() int64 { return max(l.Request/4, maxOutcome) }

// inline is the largest payload that surely fits in a batch beside its outcomes and their framing.
func (l Limits) inline() int64 {
	return min(l.Request-framing-l.outcomeShare()*9/8-maxEnvelope, link.MaxInline)
}

func (b *outgoing) room(limits Limits) int64 { return limits.Request - framing - int64(len(b.frames)) }

func (s *sender) packOutcomes(b *outgoing, limits Limits) error {
	outcomes, through, err := s.Outcomes.Next(b.Outcomes, int(limits.outcomeShare()))
	if err != nil || len(outcomes) == 0 {
		return err
	}
	for i := range outcomes {
		b.frames = b.frames.Outcome(&outcomes[i])
	}
	b.Outcomes = through
	return nil
}

// packMessages adds as many messages as fit, or one fragment.
func (s *sender) packMessages(ctx context.Context, b *outgoing, limits Limits) (err error) {
	if len(s.taken) == 0 {
		if s.taken, err = s.Queue.Next(ctx, link.Limit{Messages: limits.Batch, Bytes: b.room(limits)}); err != nil {
			return err
		}
		if len(s.taken) == 0 {
			s.unblock()
		}
	}
	if i := slices.IndexFunc(s.taken, func(m link.Message) bool { return m.Size > limits.Message }); i >= 0 {
		if err := s.refuse(ctx, i, errOverLimit(s.taken[i].Size, limits)); err != nil {
			return err
		}
	}
	b.reserve(s.taken, limits)
	for count := 0; len(s.taken) > 0 && count < limits.Batch; count++ {
		m := &s.taken[0]
		var packed bool
		if m.Size <= limits.inline() {
			packed, err = b.addMessage(m, limits)
		} else if count == 0 {
			packed, err = s.upload.advance(b, m, limits)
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

// refuse makes a dead letter of a message that is in no batch. The queue offers the later ones again.
func (s *sender) refuse(ctx context.Context, i int, why *hop.Error) error {
	number := s.taken[i].Number
	if s.taken = s.taken[:i]; i == 0 {
		s.upload.end()
	}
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

// An upload is the payload that is going out in fragments.
type upload struct {
	// resumable is what the receiver held when the channel opened.
	resumable Fragment
	reader    io.ReadCloser
	offset    int64
	// fromStart says that the reader checks the digest; checked is the last payload that was read for that alone.
	fromStart bool
	checked   hop.Digest
}

// advance adds the next fragment of m to b or, after the last, m itself.
func (u *upload) advance(b *outgoing, m *link.Message, limits Limits) (packed bool, err error) {
	if u.reader == nil {
		if u.offset = 0; u.resumable.Digest == m.Digest && u.resumable.Offset > 0 && u.resumable.Offset <= m.Size {
			u.offset = u.resumable.Offset
		}
		u.resumable, u.fromStart = Fragment{}, u.offset == 0
		reader, err := m.Payload.Open(u.offset)
		if err != nil {
			return false, err
		}
		u.reader = reader
	}
	if u.offset == m.Size {
		u.end()
		if err := u.check(m); err != nil {
			return false, err
		}
		b.frames = b.frames.Assembled(&m.Envelope)
		return true, nil
	}
	data := make([]byte, min(m.Size-u.offset, b.room(limits), link.MaxInline))
	if _, err := io.ReadFull(u.reader, data); err != nil {
		return false, err
	}
	b.frames, b.Fragment, b.bulky = b.frames.Fragment(data), &Fragment{m.Digest, u.offset}, true
	u.offset += int64(len(data))
	return false, nil
}

// check finds damage in a payload that was resumed, so that the dead letter is kept where the damage is.
func (u *upload) check(m *link.Message) error {
	if u.fromStart || u.checked == m.Digest {
		return nil
	}
	reader, err := m.Payload.Open(0)
	if err != nil {
		return err
	}
	defer reader.Close()
	if _, err = io.Copy(io.Discard, reader); err == nil {
		u.checked = m.Digest
	}
	return err
}

func (u *upload) end() {
	if u.reader != nil {
		_ = u.reader.Close() // it was only read
		u.reader = nil
	}
}
