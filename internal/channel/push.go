package channel

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/wake"
)

// KeepPushing sends all that the end has or gets, until ctx ends or a request fails. It calls working
// whenever the server is seen to work, with why messages wait all the same, or nil.
func (d *Dialler) KeepPushing(ctx context.Context, working func(fault error)) error {
	defer d.sender.close()
	return d.push(ctx, func(bool) bool {
		working(d.sender.fault())
		return false
	})
}

// Flush returns once the server holds all that the end has. While that has no room, it waits.
func (d *Dialler) Flush(ctx context.Context) error {
	return d.push(ctx, func(idle bool) bool { return idle && d.sender.roomWait == 0 })
}

// Blocked returns why messages wait although the server answers, or nil.
func (d *Dialler) Blocked() error { return d.sender.fault() }

// Abandon forgets what was taken from the queue. It must not be called while pushing.
func (d *Dialler) Abandon() {
	d.sender.close()
	d.sender.unblock()
}

// push opens channels and runs them. After each sign of life it asks whether that is enough.
func (d *Dialler) push(ctx context.Context, enough func(idle bool) bool) error {
	s, err := d.negotiate(ctx)
	for err == nil {
		if err = d.ensureOpen(ctx, s); err == nil {
			if err = d.pipeline(ctx, s, enough); err == nil && d.sender.state == open {
				return nil
			}
		}
		err = d.afterPush(err)
	}
	return err
}

// afterPush closes the sender after a failure. A lack of room is none, and only holds messages back.
func (d *Dialler) afterPush(err error) error {
	if why, ok := errors.AsType[*hop.Error](err); ok && lacksRoom(why) {
		d.sender.holdBack(why)
		return nil
	}
	if err != nil {
		d.sender.close()
	}
	return err
}

// ensureOpen resolves all doubt with two reports: one asks for the mark, the other fences it.
func (d *Dialler) ensureOpen(ctx context.Context, s *session) error {
	if d.sender.state == open {
		return nil
	}
	d.unsure.Store(false)
	answer, err := d.call(ctx, s, Report, d.head(), nil)
	if err != nil {
		return err
	}
	opening, err := d.sender.open(ctx, answer.Store, *answer.Mark, s.Limits)
	if err != nil {
		return err
	}
	if answer, err = d.send(ctx, s, Report, d.head(), opening); err != nil {
		return err
	}
	if err = d.sender.confirm(ctx, answer.Store, *answer.Mark); err == nil && d.sender.state != open {
		err = errors.New("the server's store changed while a channel was opening")
	}
	return err
}

// send makes a request with a batch, if there is one, and sees that the answer's mark is that batch.
func (d *Dialler) send(ctx context.Context, s *session, op Operation, head Head, b *outgoing) (*Body, error) {
	if b == nil {
		return d.call(ctx, s, op, head, nil)
	}
	head.Batch = &b.Batch
	defer b.claims.release()
	answer, err := d.call(ctx, s, op, head, b.takeFrames())
	if err == nil && (answer.Mark.Batch != b.ID || answer.Mark.Number != b.Number) {
		answer.claims.release()
		return nil, errors.New(string(op) + ": the answer's mark is not the batch that was sent")
	}
	return answer, err
}

type pushResult struct {
	answer *Body
	err    error
}

// pipeline keeps batches in flight. It returns nil when it has done enough, or the sender has closed.
func (d *Dialler) pipeline(ctx context.Context, s *session, enough func(idle bool) bool) error {
	var requests sync.WaitGroup
	defer requests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sender, course, results := d.sender, s.course(), make(chan pushResult)
	heartbeat := time.NewTimer(s.Heartbeat)
	defer heartbeat.Stop()

	for progressed := false; ; {
		stirred := d.stirred.Wait()
		if err := sender.heedResend(); err != nil || sender.state != open {
			return err
		}
		b, err := sender.next(ctx, course)
		if err != nil {
			return err
		}
		if b != nil {
			requests.Go(func() {
				answer, err := d.send(ctx, s, Push, d.head(), b)
				select {
				case results <- pushResult{answer, err}:
				case <-ctx.Done():
				}
			})
			continue
		}
		w := sender.wakers(course)
		idle := len(sender.flight) == 0 && len(sender.taken) == 0 && !wake.Fired(w.messages)
		if (idle || progressed) && enough(idle) {
			return nil
		}
		progressed = false
		if idle && d.unsure.Swap(false) {
			heartbeat.Reset(0)
		}
		select {
		case <-w.messages:
		case <-w.outcomes:
		case <-w.retry:
		case <-stirred:
		case result := <-results:
			err, progressed = d.settle(ctx, result, results), true
			heartbeat.Reset(s.Heartbeat)
		case <-heartbeat.C:
			err = d.beat(ctx, s)
			heartbeat.Reset(s.Heartbeat)
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// settle confirms the furthest of the answers that have come, which need not come in order.
func (d *Dialler) settle(ctx context.Context, furthest pushResult, results <-chan pushResult) error {
	for furthest.err == nil {
		select {
		case result := <-results:
			if result.err != nil || result.answer.Mark.Number > furthest.answer.Mark.Number {
				furthest = result
			}
		default:
			if furthest.answer.Mark.Number <= d.sender.held.Number {
				return nil
			}
			return d.sender.confirm(ctx, furthest.answer.Store, *furthest.answer.Mark)
		}
	}
	return furthest.err
}

// beat asks an idle server for its mark, which is how a wiped or rewound one is noticed without traffic.
func (d *Dialler) beat(ctx context.Context, s *session) error {
	if len(d.sender.flight) > 0 {
		return nil
	}
	answer, err := d.call(ctx, s, Report, d.head(), nil)
	if err != nil {
		return err
	}
	return d.sender.confirm(ctx, answer.Store, *answer.Mark)
}
