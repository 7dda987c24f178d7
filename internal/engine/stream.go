package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// marks are a stream's durable positions; see the counters of store.Queue.
type marks struct{ confirmed, highest, offered, exposed uint64 }

func readMarks(r store.Reader, q store.Queue) marks {
	return marks{r.Count(q.Mark()), r.Count(q.HighestMark()), r.Count(q.Offered()), r.Count(q.Exposed())}
}

// exposure says whether a record has reached, or may have reached, a far end that can no longer be asked.
func (m marks) exposure(number uint64) exposure {
	switch {
	case number <= m.highest:
		return sent
	case number <= m.exposed:
		return maybeSent
	}
	return unsent
}

// exposureOf also knows a record that has come back to the queue under a new number.
func (m marks) exposureOf(e entry) exposure {
	if e.SentTo != "" {
		return max(m.exposure(e.number), maybeSent)
	}
	return m.exposure(e.number)
}

// carried is the number up to which the far end may hold records.
func (m marks) carried() uint64 { return max(m.highest, m.exposed, m.offered) }

// A stream is the engine's half of the stream contract.
type stream struct {
	*control
	queue store.Queue

	// gate is held across each write, so that memory and disk agree whenever it is free.
	gate wake.Lock
	marks
	resumed bool
	// read is the number up to which the queue has been read, and pending what of that is unconfirmed.
	read    uint64
	pending []entry
	// unconvertible says why some of the messages that were last taken back cannot go.
	unconvertible map[uint64]*hop.Error
	retrySlots    retrySlots
	// withdrawals is written under the gate, and read without waiting for it.
	withdrawals atomic.Uint64
	// inSequence, room and meeting are used only by a peer's stream.
	inSequence bool
	room       peerRoom
	meeting    firstMeeting
}

func newStream(c *control, queue store.Queue, r store.Reader) *stream {
	s := &stream{control: c, queue: queue, gate: wake.NewLock(), marks: readMarks(r, queue), retrySlots: retrySlots{}}
	s.read, s.room.link = s.confirmed, c
	s.withdrawals.Store(r.Count(queue.Withdrawals()))
	s.inSequence = r.Count(queue.InSequence()) > 0
	s.meeting.await(r)
	return s
}

// Stream returns the queue of a configured Kafka route or peer.
func (e *Engine) Stream(kind Kind, name string) link.Stream {
	return &budgetedStream{stream: e.links.get(linkName(kind, name)).stream}
}

func (s *stream) Marks() (confirmed, offered uint64) {
	s.gate.Lock()
	defer s.gate.Unlock()
	return s.confirmed, s.offered
}

func (s *stream) Unsettled() (queued, sent bool, err error) {
	s.gate.Lock()
	defer s.gate.Unlock()
	err = s.engine.view(func(r store.Reader) {
		for number := range r.Unsettled(s.queue, 1) {
			queued, sent = true, number <= s.carried()
			break
		}
	})
	return queued, sent, err
}

func (s *stream) Withdrawals() uint64 { return s.withdrawals.Load() }

// move makes a change that leaves the marks at next.
func (s *stream) move(ctx context.Context, next marks, decide func(*change)) error {
	withdrawals := s.withdrawals.Load()
	err := s.engine.update(ctx, func(c *change) error {
		decide(c)
		if next.offered < s.offered {
			withdrawals = c.Add(s.queue.Withdrawals(), 1)
		}
		c.SetCount(s.queue.Mark(), next.confirmed)
		c.SetCount(s.queue.HighestMark(), next.highest)
		c.SetCount(s.queue.Offered(), next.offered)
		c.SetCount(s.queue.Exposed(), next.exposed)
		return nil
	})
	if err == nil {
		s.marks = next
		s.withdrawals.Store(withdrawals)
	}
	return err
}

func (s *stream) Resume(ctx context.Context, mark uint64) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	if mark < s.confirmed || mark > s.offered {
		return &link.MarkError{Mark: mark, Confirmed: s.confirmed, Offered: s.offered}
	}
	return s.restart(ctx, mark, s.exposed)
}

func (s *stream) Rewind(ctx context.Context, mark uint64) (uint64, error) {
	if kind, peer := splitQueue(s.queue); kind == PeerLink {
		if err := s.engine.retellMended(ctx, peer); err != nil {
			return 0, err
		}
		if err := s.suspectRollback(ctx); err != nil {
			return 0, err
		}
	}
	s.gate.Lock()
	defer s.gate.Unlock()
	if mark > s.carried() {
		mark = s.highest
	}
	return mark, s.restart(ctx, mark, max(s.exposed, s.offered))
}

func (s *stream) restart(ctx context.Context, mark, exposed uint64) error {
	defer s.changed.Fire()
	s.resumed, s.pending, s.unconvertible = false, nil, nil
	for s.highest < mark {
		var step budget
		var held []entry
		through := mark
		err := s.engine.view(func(r store.Reader) {
			for number, raw := range r.Unsettled(s.queue, s.highest+1) {
				if number > mark || !step.spend(r.Weight(raw)) {
					through = min(number-1, mark)
					break
				}
				held = append(held, entry{number, r.Decode(raw)})
			}
		})
		if err == nil {
			err = s.confirm(ctx, through, held)
		}
		if err != nil {
			return err
		}
	}
	if err := s.move(ctx, marks{mark, s.highest, mark, exposed}, func(*change) {}); err != nil {
		return err
	}
	s.resumed, s.read = true, mark
	s.meeting.through.Store(0)
	return nil
}

func (s *stream) Confirm(ctx context.Context, through uint64) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	if !s.resumed || through > s.offered {
		return fmt.Errorf("message %d of %s cannot be confirmed: it is not under way", through, s.name)
	}
	if through <= s.confirmed {
		return nil
	}
	count := s.pendingBelow(through + 1)
	if err := s.confirm(ctx, through, s.pending[:count]); err != nil {
		return err
	}
	s.pending = slices.Delete(s.pending, 0, count)
	return nil
}

func (s *stream) pendingBelow(number uint64) int {
	if i := slices.IndexFunc(s.pending, func(e entry) bool { return e.number >= number }); i >= 0 {
		return i
	}
	return len(s.pending)
}

// confirm moves the mark. What is confirmed for the first time is delivered or, to a peer, forwarded.
func (s *stream) confirm(ctx context.Context, through uint64, held []entry) error {
	next := marks{through, max(s.highest, through), max(s.offered, through), s.exposed}
	return s.move(ctx, next, func(c *change) {
		for _, e := range held {
			switch {
			case e.number <= s.highest:
			case s.kind == PeerLink:
				c.leaveHold(e.Record)
				if e.SentTo == "" {
					c.countForwarded(e.Record)
				}
				c.news = append(c.news, e.Ref())
			default:
				c.deliver(s.queue, e)
			}
		}
		if s.kind == PeerLink && through > s.highest {
			span := store.Span{First: s.highest + 1, Last: through}
			c.PutRun(s.queue, store.Forwarded, store.Run{Span: span, At: c.now})
			due := c.now.Add(c.rules.longestWindowOf(onlySender(held)))
			c.Retain(&store.Retained{Queue: s.queue, Spans: []store.Span{span}, Stage: store.Forwarded, Due: due})
		}
	})
}

// onlySender returns who has sent all the entries, or "" if there is no such sender.
func onlySender(entries []entry) string {
	if len(entries) == 0 {
		return ""
	}
	first := entries[0].Ref().From
	if slices.ContainsFunc(entries, func(e entry) bool { return e.Ref().From != first }) {
		return ""
	}
	return first
}

func (s *stream) Ready() <-chan struct{} {
	changed, tail := s.changed.Wait(), uint64(math.MaxUint64)
	// If the journal cannot be read, Next says why.
	_ = s.engine.view(func(r store.Reader) { tail = r.Count(s.queue.Tail()) })
	s.gate.Lock()
	defer s.gate.Unlock()
	if tail > s.read && s.isOpen() {
		return fired()
	}
	return changed
}

// isOpen reports whether Next may give anything.
func (s *stream) isOpen() bool { return !s.paused() && !s.engine.links.isFrozen(s.queue) }

func (s *stream) Refuse(ctx context.Context, number uint64, why *hop.Error) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	if i := s.pendingBelow(number); i == len(s.pending) || s.pending[i].number != number {
		return fmt.Errorf("message %d of %s cannot be refused: it is not under way", number, s.name)
	}
	return s.withdraw(ctx, number, func(c *change) { c.refuse(s.queue, number, why) })
}

// withdraw takes back the messages from number on, which the link has not sent.
func (s *stream) withdraw(ctx context.Context, number uint64, decide func(*change)) error {
	defer s.changed.Fire()
	next := s.marks
	next.offered = number - 1
	if err := s.move(ctx, next, decide); err != nil {
		return err
	}
	s.read, s.pending = number-1, s.pending[:s.pendingBelow(number)]
	return nil
}

// refuse makes a dead letter of a stream's record, which a rewind may be sending for the second time.
func (c *change) refuse(queue store.Queue, number uint64, why *hop.Error) {
	place := queue.Place(number)
	record := c.Record(place)
	if record == nil {
		return
	}
	if !c.IsSettled(place) {
		c.divert(queue, entry{number, record}, why)
		return
	}
	c.TakeOut(place)
	if !queue.LeadsToPeer() {
		// Its identity says delivered, or is forgotten, so a replay stands in for it.
		again := c.again(record, "rewind "+c.now.Time().String())
		c.keepFailed(&arrival{record: again, terms: c.rules.terms(again.Envelope.From, again.Envelope.To)}, why)
	}
}

// exclusively implements consumer.
func (s *stream) exclusively(f func(isOut func(store.Reader, uint64) bool)) {
	s.gate.Lock()
	defer s.gate.Unlock()
	f(func(_ store.Reader, number uint64) bool { return number <= s.carried() })
}

// lentCount implements consumer. A stream lends nothing: what it has in doubt shows in its marks.
func (s *stream) lentCount() int {
	s.gate.Lock()
	defer s.gate.Unlock()
	return 0
}

var errNotResumed = errors.New("the stream must be resumed before it is read")

// fired returns a channel that is already closed.
func fired() <-chan struct{} {
	now := make(chan struct{})
	close(now)
	return now
}
