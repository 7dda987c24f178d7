package channel

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// uploads are the payloads that are going out in fragments.
type uploads struct {
	// expected is what the receiver holds once it has stored all that was sent.
	expected partials
	// cutters has an entry for some of those.
	cutters map[hop.Digest]*link.Cutter
	// turn counts fragments, so that uploads take turns.
	turn   int
	strays link.Strays
	// roomWait and retryAt keep back the siding's fragments alone, after one was refused for lack of room.
	roomWait time.Duration
	retryAt  time.Time
}

// packAbandoned has the receiver drop the fragments of payloads that no message wants any more.
func (s *sender) packAbandoned(b *outgoing) {
	var unwanted []hop.Digest
	for _, f := range s.uploads.expected {
		taken := slices.ContainsFunc(s.taken, func(m link.Message) bool { return m.Digest == f.Digest })
		if f.Offset > 0 && !taken && !s.Siding.Holds(f.Digest) {
			unwanted = append(unwanted, f.Digest)
		}
	}
	b.Abandoned = s.uploads.strays.GivenUp(unwanted)
	for _, digest := range b.Abandoned {
		s.uploads.expected = s.uploads.expected.without(digest)
	}
	s.uploads.closeUnexpected()
}

// packUpload adds a fragment of a message on the siding, unless the line is busy enough. A message whose
// payload is all sent rejoins the queue.
func (s *sender) packUpload(ctx context.Context, b *outgoing, limits Limits) error {
	if time.Now().Before(s.uploads.retryAt) {
		return nil
	}
	s.uploads.retryAt = time.Time{}
	for s.Siding != nil && !b.bulky && !s.starved && s.bytesInFlight() < s.line.Window() {
		// One of the receiver's places is left for a payload that has to keep its place in the queue.
		messages, err := s.Siding.Uploads(max(limits.Uploads-1, 1), limits.Message)
		if err != nil || len(messages) == 0 {
			s.uploads.endWait(s.flight)
			return err
		}
		s.uploads.turn++
		m := &messages[s.uploads.turn%len(messages)]
		ended := m.Size > limits.Message
		if !ended {
			ended, err = s.advance(b, m, limits)
			b.upload = b.Fragment != nil
		}
		if ended || hop.CodeOf(err) == hop.Damaged {
			err = s.Siding.Rejoin(ctx, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endWait forgets a lack of room, unless a fragment that may yet be refused is in flight.
func (u *uploads) endWait(flight []sent) {
	if !slices.ContainsFunc(flight, isUpload) {
		u.roomWait = 0
	}
}

// holdsWhole reports whether the receiver will hold all of m's payload.
func (u *uploads) holdsWhole(m *link.Message) bool {
	return m.Size > 0 && u.expected.held(m.Digest) == m.Size
}

// advance adds the next fragment of m to b, if one is left, and reports whether the payload is now whole and sound.
func (s *sender) advance(b *outgoing, m *link.Message, limits Limits) (whole bool, err error) {
	u := &s.uploads
	if !u.holdsWhole(m) {
		if err := s.addFragment(b, m, s.line.Portion(), limits); err != nil || !u.holdsWhole(m) {
			return false, err
		}
	}
	err = u.cutterOf(m).Check()
	return err == nil, err
}

// leastFragment is the smallest that a lack of memory makes a fragment.
const leastFragment = 64 << 10

// addFragment adds nothing if there is no memory for it.
func (s *sender) addFragment(b *outgoing, m *link.Message, portion int64, limits Limits) error {
	u := &s.uploads
	at := Fragment{m.Digest, u.expected.held(m.Digest)}
	if at.Offset < 0 || at.Offset > m.Size {
		at.Offset = 0
	}
	claim := s.claim(b, leastFragment, min(portion, b.room(limits), link.MaxInline, m.Size-at.Offset))
	if claim == nil {
		return nil
	}
	data, err := u.cutterOf(m).Cut(at.Offset, claim.Size())
	if err != nil {
		return err
	}
	b.frames, b.Fragment, b.bulky = b.frames.Fragment(data), &at, true
	u.touch(Fragment{m.Digest, at.Offset + int64(len(data))}, limits)
	return nil
}

// addAssembled adds the message whose payload is whole at the receiver.
func (u *uploads) addAssembled(b *outgoing, m *link.Message, limits Limits) {
	b.frames = b.frames.Assembled(&m.Envelope)
	u.touch(Fragment{Digest: m.Digest}, limits)
}

func (u *uploads) touch(at Fragment, limits Limits) {
	u.expected, _ = u.expected.touch(at, limits)
	u.closeUnexpected()
}

func (u *uploads) closeUnexpected() {
	for digest, cutter := range u.cutters {
		if u.expected.held(digest) == 0 {
			cutter.Close()
			delete(u.cutters, digest)
		}
	}
}

func (u *uploads) cutterOf(m *link.Message) *link.Cutter {
	old := u.cutters[m.Digest]
	if old != nil && old.Cuts(m) {
		return old
	}
	if old != nil {
		old.Close()
	}
	if u.cutters == nil {
		u.cutters = map[hop.Digest]*link.Cutter{}
	}
	u.cutters[m.Digest] = link.NewCutter(m)
	return u.cutters[m.Digest]
}

// close keeps what has been checked, since that can take longer than a request may.
func (u *uploads) close() {
	for _, cutter := range u.cutters {
		cutter.Close()
	}
}
