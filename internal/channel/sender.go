package channel

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// While the receiver has no room, messages are offered again after a wait that grows between these.
const (
	firstRoomWait = 20 * time.Millisecond
	lastRoomWait  = time.Second
)

type senderState uint8

const (
	closed  senderState = iota // it must learn the receiver's mark
	opening                    // an opening batch is in flight
	open                       // batches may follow the tip
)

// A sender makes the batches of a channel, and settles them by the receiver's marks. It does no I/O
// to the far end, so pushing and being pulled from share it. One goroutine uses it at a time.
type sender struct {
	*Config
	inbound *receiver

	state  senderState
	record record
	// tip is the last batch made, held the last confirmed, and flight those after held.
	tip, held Batch
	flight    []sent
	// taken are the messages that are on disk as in doubt, but in no batch yet.
	taken   []link.Message
	uploads uploads
	// uploadsTurn says that the last bulky batch had messages.
	uploadsTurn bool
	line        link.Line
	// starved says that the last try at a batch left something out for lack of memory.
	starved bool

	// blocked is why messages wait although the far end answers. Any goroutine may read it.
	blocked  atomic.Pointer[hop.Error]
	roomWait time.Duration
	retryAt  time.Time
}

type sent struct {
	Batch
	// bulky says that it has messages or a fragment.
	bulky bool
	// upload says that its fragment is of a message on the siding.
	upload bool
	// bytes is its size, and ahead that of all in flight, itself included, when it left.
	bytes, ahead int64
	left         time.Time
}

func isUpload(b sent) bool { return b.upload }

// An outgoing batch is ready for the wire.
type outgoing struct {
	sent
	frames Frames
	// claims are for its outcomes and fragment, until it has crossed.
	claims claims
	// awaited is set by a server, and ends when the dialler has asked anew.
	awaited context.Context
}

// takeFrames lets go of the frames, so that they are not kept beside the body that they are copied to.
func (b *outgoing) takeFrames() Frames {
	frames := b.frames
	b.frames = nil
	return frames
}

// close gives up all that is in flight. The next opening finds out what became of it.
func (s *sender) close() {
	s.state, s.flight, s.taken = closed, nil, nil
	s.uploads.close()
}

// confirm settles all up to a fresh mark of the receiver. If the mark is none that this channel
// has led to, or the channel cannot go on, the sender is closed afterwards.
func (s *sender) confirm(ctx context.Context, farStore string, mark Mark) error {
	i := slices.IndexFunc(s.flight, func(b sent) bool { return b.ID == mark.Batch })
	var err error
	switch {
	case s.state == closed || farStore != s.record.FarStore:
		s.close()
	case i >= 0 && s.state == opening:
		err = s.opened(ctx, mark)
	case i >= 0:
		err = s.settle(ctx, i)
	case s.state == opening || mark.Batch != s.held.ID:
		s.close()
	}
	if err != nil {
		s.close()
	}
	return err
}

// settle confirms the flight up to its batch i. Both queues are written at once, to share a sync.
func (s *sender) settle(ctx context.Context, i int) error {
	batch := s.flight[i].Batch
	s.line.Crossed(s.flight[i].ahead, time.Since(s.flight[i].left))
	var messagesErr, outcomesErr error
	var outcomes sync.WaitGroup
	if batch.Outcomes > s.held.Outcomes {
		outcomes.Go(func() { outcomesErr = s.Outcomes.Confirm(ctx, batch.Outcomes) })
	}
	if batch.Messages > s.held.Messages {
		messagesErr = s.Queue.Confirm(ctx, batch.Messages)
	}
	outcomes.Wait()
	if slices.ContainsFunc(s.flight[:i+1], isUpload) {
		s.uploads.roomWait = 0
	}
	if slices.ContainsFunc(s.flight[:i+1], func(b sent) bool { return b.bulky }) {
		s.unblock()
	}
	s.held, s.flight = batch, slices.Delete(s.flight, 0, i+1)
	return errors.Join(messagesErr, outcomesErr)
}

// heedResend closes the sender if the far end has asked for all without an outcome since it opened.
func (s *sender) heedResend() error {
	inbound, _, err := s.inbound.load()
	if err == nil && inbound.Resend != s.record.Resent {
		s.close()
	}
	return err
}

// holdBack keeps messages out of batches for a while, so that outcomes get through by themselves.
// If an upload may be the cause, only uploads wait, and the next batch shows whether messages must too.
func (s *sender) holdBack(why *hop.Error) {
	wait, retryAt := &s.roomWait, &s.retryAt
	for _, b := range s.flight {
		if b.upload {
			wait, retryAt = &s.uploads.roomWait, &s.uploads.retryAt
			s.Siding.Unfinish(b.Fragment.Digest)
		}
	}
	s.close()
	*wait = min(max(*wait*2, firstRoomWait), lastRoomWait)
	*retryAt = time.Now().Add(*wait)
	s.blocked.Store(hop.Errorf(why.Code, "peer %q has no room: %.300s", s.Peer, why.Detail))
}

func (s *sender) unblock() {
	s.roomWait = 0
	if s.uploads.roomWait == 0 {
		s.blocked.Store(nil)
	}
}

// fault returns why messages wait, or nil.
func (s *sender) fault() error {
	if why := s.blocked.Load(); why != nil {
		return why
	}
	return nil
}

// mayAdd reports whether another batch may go before more are confirmed.
func (s *sender) mayAdd(limits Limits) bool {
	return s.state == open && (len(s.flight) == 0 || len(s.flight) < limits.InFlight && s.roomWait == 0)
}

// A course is the terms of a channel, as its sender sees them.
type course struct {
	Limits
	// carries says that its batches may have messages.
	carries bool
}

// next returns the next batch, or nil if there is nothing to send.
func (s *sender) next(ctx context.Context, c course) (*outgoing, error) {
	if !s.mayAdd(c.Limits) {
		return nil, nil
	}
	s.starved = false
	b := &outgoing{}
	b.Batch = Batch{Follows: s.tip.ID, Channel: s.tip.Channel, Number: s.tip.Number + 1, Position: s.tip.Position}
	if s.Siding != nil {
		s.packAbandoned(b)
	}
	err := s.packOutcomes(b, c.Limits)
	switch {
	case err != nil || time.Now().Before(s.retryAt):
	case c.carries:
		err = s.packBulk(ctx, b, c.Limits)
	case wake.Fired(s.Queue.Ready()):
		s.blocked.Store(hop.Errorf(hop.Forbidden, "the terms agreed with peer %q let no messages go to it", s.Peer))
	}
	if err != nil {
		b.claims.release()
		s.close()
		return nil, err
	}
	if len(b.frames) == 0 && len(b.Abandoned) == 0 {
		b.claims.release()
		return nil, nil
	}
	b.ID, b.Withdrawals = NewID(), s.Queue.Withdrawals()
	b.bytes, b.left = int64(len(b.frames)), time.Now()
	b.ahead = s.bytesInFlight() + b.bytes
	s.tip, s.flight = b.Batch, append(s.flight, b.sent)
	return b, nil
}

func (s *sender) bytesInFlight() (bytes int64) {
	for _, b := range s.flight {
		bytes += b.bytes
	}
	return bytes
}

// lineIsFull reports whether a further message would wait on the line, where no other flow can pass it.
func (s *sender) lineIsFull() bool { return s.Room != nil && s.bytesInFlight() >= s.line.Window() }

// wakers say when next may have something to give. A nil channel never does.
type wakers struct {
	messages, outcomes <-chan struct{}
	retry              <-chan time.Time
}

func (s *sender) wakers(c course) (w wakers) {
	if !s.mayAdd(c.Limits) {
		return w
	}
	if s.starved {
		w.retry = time.After(memoryRecheck)
		return w
	}
	w.outcomes = s.Outcomes.Ready(s.tip.Outcomes)
	switch {
	case !c.carries && s.blocked.Load() != nil:
	case s.roomWait > 0 || len(s.taken) > 0:
		w.retry = time.After(time.Until(s.retryAt))
	case s.lineIsFull():
	default:
		w.messages = s.Queue.Ready()
		if c.carries && !s.uploads.retryAt.IsZero() {
			w.retry = time.After(time.Until(s.uploads.retryAt))
		}
	}
	return w
}
