package engine

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

const (
	// maxTimerSleep bounds how late a jump of the clock can make a timer.
	maxTimerSleep = time.Minute
	// failedTimerDelay is how long a timer that has failed is put off.
	failedTimerDelay = time.Minute
	never            = store.Time(math.MaxInt64)
)

// An alarm holds a time before which no stored timer is due. It starts at zero, which is always true.
type alarm struct {
	mu      sync.Mutex
	due     store.Time
	earlier wake.Signal
}

func (a *alarm) set(due store.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if due < a.due {
		a.due = due
		a.earlier.Fire()
	}
}

// ring returns the alarm's time. If that has come, it clears the alarm, and the caller sets the next.
func (a *alarm) ring(now store.Time) store.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	due := a.due
	if due <= now {
		a.due = never
	}
	return due
}

func (e *Engine) runTimers(ctx context.Context) {
	var freshFrom store.Time
	for ctx.Err() == nil {
		earlier, now := e.alarm.earlier.Wait(), store.At(e.now())
		due := e.alarm.ring(now)
		if due > now {
			wake.Sleep(ctx, min(due, now.Add(maxTimerSleep)).Sub(now), earlier)
		} else if err := e.fireOldAndFresh(ctx, due, now, &freshFrom); err != nil {
			e.warn(ctx, err, "firing timers")
			e.alarm.set(due)
			wake.Sleep(ctx, time.Second, nil)
		}
	}
}

// fireOldAndFresh fires one step of the oldest timers. While those are late, it also fires a step of the ones
// that have just fallen due, and moves freshFrom beyond them.
func (e *Engine) fireOldAndFresh(ctx context.Context, from, now store.Time, freshFrom *store.Time) error {
	var oldest, fresh []store.Timer
	var next store.Time
	if err := e.view(func(r store.Reader) { oldest, next = oldestTimers(r, from, now) }); err != nil {
		return err
	}
	e.alarm.set(next)
	if err := e.fireStep(ctx, oldest); err != nil || next >= now.Add(-freshFor) {
		*freshFrom = 0
		return err
	}
	if err := e.view(func(r store.Reader) { fresh, *freshFrom = freshTimers(r, *freshFrom, now, oldest) }); err != nil {
		return err
	}
	return e.fireStep(ctx, fresh)
}

func (e *Engine) fireStep(ctx context.Context, timers []store.Timer) error {
	putFewFirst(timers)
	if e.fireTogether(ctx, timers) == nil {
		return nil
	}
	// A timer that fails would fail every step that it is in, and so stop all others.
	for _, timer := range timers {
		if err := e.fireAlone(ctx, timer); err != nil {
			return err
		}
	}
	return nil
}

// fireAlone puts a timer off if it fails.
func (e *Engine) fireAlone(ctx context.Context, timer store.Timer) error {
	err := e.fireTogether(ctx, []store.Timer{timer})
	if err == nil {
		return nil
	}
	e.warn(ctx, fmt.Errorf("timer %c for %.600q: %w", timer.Kind, timer.Subject, err), "firing a timer")
	return e.update(ctx, func(c *change) error {
		c.DeleteTimer(timer)
		c.setTimer(c.now.Add(failedTimerDelay), timer.Kind, timer.Subject)
		return nil
	})
}

// fireTogether leaves to the next step what is too much for one.
func (e *Engine) fireTogether(ctx context.Context, timers []store.Timer) error {
	// Failing a queued message needs its queue's consumer to stand still. The other timers go under "".
	byQueue := map[store.Queue][]store.Timer{}
	expiring := map[store.Queue][]uint64{}
	err := e.view(func(r store.Reader) {
		// A message that expires is written again, with its payload.
		var moved budget
		for _, timer := range timers {
			if moved.isSpent() {
				e.alarm.set(timer.Due)
				continue
			}
			var queue store.Queue
			if timer.Kind == store.ExpiryTimer {
				if identity := r.Identity(store.ParseRef(timer.Subject)); identity != nil && !isSettled(r, identity) {
					queue = identity.Place.Queue()
					expiring[queue] = append(expiring[queue], identity.Place.Number)
					if record := r.Record(identity.Place); record != nil {
						moved.spend(len(record.Data))
					}
				}
			}
			byQueue[queue] = append(byQueue[queue], timer)
		}
	})
	if err != nil {
		return err
	}
	for queue, timers := range byQueue {
		err := e.withPartOfQueue(ctx, queue, holding(expiring[queue]...), func(c *change, isOut func(uint64) bool) error {
			for _, timer := range timers {
				c.DeleteTimer(timer)
				c.fire(timer, queue, isOut)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) fire(timer store.Timer, stillQueue store.Queue, isOut func(uint64) bool) {
	switch timer.Kind {
	case store.ExpiryTimer:
		c.expire(store.ParseRef(timer.Subject), stillQueue, isOut)
	case store.ReceiptTimer, store.OverdueTimer:
		c.missReceipt(timer)
	case store.EvidenceTimer:
		c.expireEvidence(timer)
	case store.RetryTimer:
		c.stir(store.Lane(timer.Subject))
	case store.RoomTimer:
		c.wakeWaiters(store.Queue(timer.Subject))
	case store.GapTimer, store.SequenceTimer:
		c.reviewGroup(timer)
	case store.AckTimer:
		c.DeleteAck(store.LeaseKey(timer.Subject))
	case store.FragmentTimer:
		c.reviewFragments(timer.Subject)
	}
}

// expire fails a message whose time has run out, unless it is beyond this node's say.
func (c *change) expire(ref Ref, stillQueue store.Queue, isOut func(uint64) bool) {
	identity := c.Identity(ref)
	if identity == nil || isSettled(c.Reader, identity) {
		return
	}
	place, queue := identity.Place, identity.Place.Queue()
	record := c.Record(place)
	switch {
	case record == nil || record.Dead || c.rules.deadline(record).IsZero():
	case !c.rules.expired(record, c.now.Time()):
		c.moveExpiryTimer(message{record, identity})
		c.PutIdentity(ref, identity)
	case place.Area == store.Queued && readMarks(c.Reader, queue).exposure(place.Number) != unsent:
	case c.leavesExpiryToPeer(message{record, identity}):
	case place.Area == store.Parked && record.ReceiptDue > c.now:
		c.setTimer(record.ReceiptDue, store.ExpiryTimer, ref.Text())
	case c.isBeingHandedOver(record):
		c.recheckExpiry(ref, c.now.Time().Sub(c.rules.deadline(record)))
	case place.Area == store.Parked:
		c.fail(message{record, identity}, c.rules.errExpired(record))
	case place.Area == store.Waiting:
		// Taking it out would leave a gap. It is reported now, and fails when its turn comes.
		c.markOverdue(message{record, identity}, c.rules.errExpired(record))
	case queue != stillQueue || isOut(place.Number):
		c.recheckExpiry(ref, c.now.Time().Sub(c.rules.deadline(record)))
	default:
		c.divert(queue, entry{place.Number, record}, c.rules.errExpired(record))
	}
}

// recheckExpiry looks again at an expired message that may yet be delivered. The intervals grow with the time
// that it has waited, since each look reads it on the writer, and a lease can last for hours.
func (c *change) recheckExpiry(ref Ref, waited time.Duration) {
	const shortest, longest = 2 * time.Second, 10 * time.Minute
	c.setTimer(c.now.Add(min(max(waited/8, shortest), longest)), store.ExpiryTimer, ref.Text())
}

// missReceipt reports a message that has no final outcome within its agreement's time, or its route's.
func (c *change) missReceipt(timer store.Timer) {
	ref := store.ParseRef(timer.Subject)
	identity := c.Identity(ref)
	if identity == nil || identity.Overdue || identity.State.Final() || isSettled(c.Reader, identity) {
		return
	}
	var limit Overdue
	if timer.Kind == store.ReceiptTimer {
		limit.After = c.rules.terms(ref.From, identity.To).ReceiptTimeout
		limit.Reason = "it was not delivered within " + limit.After.String()
	} else if route := c.rules.match(identity.To); route != nil {
		limit = route.Overdue
	}
	if due := identity.StoredAt.Add(limit.After); due > c.now {
		c.setTimer(due, timer.Kind, timer.Subject)
	} else if limit.After > 0 {
		c.markOverdue(standIn(ref, identity), hop.Errorf(hop.MissingReceipt, "%s", limit.Reason))
	}
}
