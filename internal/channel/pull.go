package channel

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/hop"
)

// maxLostTurns is how many requests in a row may find their turn taken. One does after any failure.
const maxLostTurns = 8

// A puller is what a dialler remembers from one pull to the next. Losing it costs one request.
type puller struct {
	turn      ID
	lostTurns int
	noRoom    *hop.Error
}

// KeepPulling stores all that the server has or gets, until ctx ends or a request fails. It calls
// working whenever the server is seen to work.
func (d *Dialler) KeepPulling(ctx context.Context, working func()) error {
	// A report comes first, to resolve what an earlier failure left in doubt.
	for op := Report; ; {
		sessionEnded := d.sessionEnded.Wait()
		s, err := d.negotiate(ctx)
		if err != nil {
			return err
		}
		if s.Dials {
			working()
			select {
			case <-sessionEnded:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		answer, err := d.ask(ctx, s, op, Head{Wait: s.Heartbeat}, nil)
		if err == nil {
			err = d.takeAll(ctx, s, answer)
		}
		if err != nil {
			return err
		}
		if !answer.Again {
			op = Pull
			working()
		}
	}
}

// Pull waits for a batch for so long, and stores it if one comes.
func (d *Dialler) Pull(ctx context.Context, wait time.Duration) error {
	for deadline := time.Now().Add(wait); ; {
		s, err := d.negotiate(ctx)
		if err != nil {
			return err
		}
		answer, err := d.ask(ctx, s, Pull, Head{Wait: min(max(time.Until(deadline), 0), s.Heartbeat)}, nil)
		if err == nil {
			err = d.take(ctx, s, answer)
		}
		if err != nil || answer.completes() || !answer.Again && answer.Batch == nil && !time.Now().Before(deadline) {
			return err
		}
	}
}

// completes reports whether a pulled body brought messages or outcomes, and not just a step towards them.
func (b *Body) completes() bool { return len(b.Messages)+len(b.Outcomes) > 0 }

// Exchange pushes one batch and pulls one, in one request and without waiting. It reports whether
// the pull is done: it is not if the server had only a step towards its next messages or outcomes.
func (d *Dialler) Exchange(ctx context.Context) (pulled bool, err error) {
	s, err := d.negotiate(ctx)
	if err != nil {
		return false, err
	}
	var b *outgoing
	var answer *Body
	if err = d.ensureOpen(ctx, s); err == nil {
		b, err = d.sender.next(ctx, s.course())
	}
	if b != nil {
		defer b.claims.release()
	}
	if err == nil {
		answer, err = d.ask(ctx, s, Exchange, Head{}, b)
	}
	if err == nil {
		defer answer.claims.release()
		err = d.sender.confirm(ctx, answer.Store, *answer.Mark)
	}
	if err != nil {
		return false, d.afterPush(err)
	}
	err = d.take(ctx, s, answer)
	return err == nil && (answer.completes() || !answer.Again && answer.Batch == nil), err
}

// ask sends the end's mark with its turn. Of wish, Wait and Storing count.
func (d *Dialler) ask(ctx context.Context, s *session, op Operation, wish Head, b *outgoing) (*Body, error) {
	var mark Mark
	var err error
	if wish.Storing == (ID{}) {
		mark, err = d.receiver.report(ctx)
	} else {
		mark, _, err = d.receiver.load()
	}
	if err != nil {
		return nil, err
	}
	head, p := d.head(), &d.puller
	head.Mark, head.Turn, head.NoRoom, head.Wait, head.Storing = &mark, p.turn, p.noRoom, wish.Wait, wish.Storing
	answer, err := d.send(ctx, s, op, head, b)
	if err != nil {
		return nil, err
	}
	if p.turn = answer.Turn; !answer.Again {
		p.lostTurns, p.noRoom = 0, nil
		return answer, nil
	}
	d.unsure.Store(true)
	d.stirred.Fire()
	if p.lostTurns++; p.lostTurns%maxLostTurns == 0 {
		return nil, errors.New("another node or program pulls under this one's name")
	}
	return answer, nil
}

// takeAll stores a pulled batch and, while the server has more, fetches the next meanwhile.
func (d *Dialler) takeAll(ctx context.Context, s *session, answer *Body) error {
	for answer.More && answer.Batch != nil && s.InFlight > 1 {
		stored := make(chan error, 1)
		go func(answer *Body) { stored <- d.store(ctx, s, answer) }(answer)
		next, err := d.ask(ctx, s, Pull, Head{Storing: answer.Batch.ID}, nil)
		if err := <-stored; err != nil {
			if next != nil {
				next.claims.release()
			}
			return d.afterStore(err)
		}
		if err != nil {
			return err
		}
		answer = next
	}
	return d.take(ctx, s, answer)
}

func (d *Dialler) take(ctx context.Context, s *session, answer *Body) error {
	return d.afterStore(d.store(ctx, s, answer))
}

func (d *Dialler) store(ctx context.Context, s *session, answer *Body) error {
	defer answer.claims.release()
	switch {
	case answer.Batch == nil:
		return nil
	case len(answer.Messages)+len(answer.Data) > 0 && !s.carries(Pull):
		return hop.Errorf(hop.Forbidden, "the server sent messages, which the agreed terms do not let be pulled")
	}
	_, err := d.receiver.receiveNow(ctx, answer, s.Limits)
	return err
}

// afterStore keeps a lack of room for the next pull to tell, so that outcomes go on coming.
func (d *Dialler) afterStore(err error) error {
	if why, ok := errors.AsType[*hop.Error](err); ok && lacksRoom(why) {
		d.puller.noRoom = why
		return nil
	}
	return err
}
