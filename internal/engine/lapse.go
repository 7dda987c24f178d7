package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// A lease lapses when its time runs out. That counts as an attempt at once, but the lease ends only
// when its messages are wanted again, so that a slow reader's late acknowledgement still spares a repeat.
//
// Nobody knows which message of a lapsed lease stopped its reader. So each is next lent in a lease of
// half the size, until the bad one is alone. Only then does the retry policy apply to it.

// watchLeases counts lapses in the mailboxes that no reader comes back to.
func (e *Engine) watchLeases(ctx context.Context) {
	// A start finds all leases on the disk.
	walk := leaseWalk{needed: true}
	for wake.Sleep(ctx, housekeepingInterval, nil) {
		e.warn(ctx, e.countLapsesOnDisk(ctx, &walk), "counting leases that ran out")
		for _, m := range e.mailboxes.acquireAll() {
			e.warn(ctx, m.countLapses(ctx), "counting leases that ran out")
			e.mailboxes.leave(m)
		}
	}
}

// maxLeaseStep is how many stored leases one step of a leaseWalk reads.
const maxLeaseStep = 5000

// A leaseWalk goes round the stored leases for as long as one of a mailbox that is not in memory may yet lapse.
type leaseWalk struct {
	// after is empty between two rounds.
	after store.LeaseKey
	// needed says that there must be another round. So must there once more mailboxes than closed have left memory with leases.
	needed bool
	closed uint64
}

// countLapsesOnDisk takes a walk one step further.
func (e *Engine) countLapsesOnDisk(ctx context.Context, walk *leaseWalk) error {
	if walk.after == "" {
		closed := e.mailboxes.closedWithLeases.Load()
		if !walk.needed && closed == walk.closed {
			return nil
		}
		*walk = leaseWalk{closed: closed}
	}
	due, now := map[store.Queue]bool{}, store.At(e.now())
	err := e.view(func(r store.Reader) {
		seen := 0
		for key, l := range r.AllLeases(walk.after) {
			if !l.Lapsed && !e.mailboxes.isOpen(key.Queue()) {
				walk.needed = true
				due[key.Queue()] = due[key.Queue()] || l.Expires <= now
			}
			seen++
			if seen == maxLeaseStep {
				walk.after = key
				return
			}
		}
		walk.after = ""
	})
	for _, queue := range slices.Sorted(maps.Keys(due)) {
		if due[queue] && err == nil {
			err = e.countLapsesIn(ctx, queue)
		}
	}
	return err
}

func (e *Engine) countLapsesIn(ctx context.Context, queue store.Queue) error {
	m, err := e.mailboxes.acquire(e, queue)
	if err != nil {
		return err
	}
	defer e.mailboxes.release(m)
	return m.countLapses(ctx)
}

// countLapses counts the lapses that are new, and leaves their leases to be acknowledged late.
func (m *mailbox) countLapses(ctx context.Context) error {
	for {
		due, _, _ := m.claimLapsed(func(l *lease) bool { return !l.Lapsed })
		if due == nil {
			return nil
		}
		if err := m.lapse(ctx, due, false); err != nil {
			return err
		}
	}
}

func anyLease(*lease) bool { return true }

// holding chooses the leases that hold one of the numbers.
func holding(numbers ...uint64) func(*lease) bool {
	return func(l *lease) bool {
		return slices.ContainsFunc(l.parcels, func(p *parcel) bool { return slices.Contains(numbers, p.number) })
	}
}

// reviewLeases ends the lapsed leases whose messages are wanted. It leaves the others to watchLeases,
// since each takes a synced write, and the caller may be the goroutine of all the node's timers.
// It returns how many more messages may be lent, and when the next lease runs out.
func (m *mailbox) reviewLeases(ctx context.Context, wanted func(*lease) bool) (room int, next time.Duration, err error) {
	for {
		var due *lease
		due, room, next = m.claimLapsed(wanted)
		if due == nil {
			return room, next, nil
		}
		if err := m.lapse(ctx, due, true); err != nil {
			return 0, 0, err
		}
	}
}

func (m *mailbox) claimLapsed(chosen func(*lease) bool) (due *lease, room int, next time.Duration) {
	m.gate.Lock()
	defer m.gate.Unlock()
	now, next := store.At(m.engine.now()), time.Hour
	for _, l := range m.leases {
		switch {
		case l.claimed != nil:
		case l.Expires > now:
			next = min(next, l.Expires.Sub(now))
		case chosen(l):
			l.claimed = make(chan struct{})
			return l, 0, 0
		}
	}
	return nil, m.room(), next
}

// lapse ends a lease on disk before its messages are lent again, or a restart would find both leases.
func (m *mailbox) lapse(ctx context.Context, l *lease, wanted bool) error {
	// left says that the lease's one message is no longer in the queue.
	var left bool
	counted := l.Lease
	counted.Lapsed = true
	err := m.engine.update(ctx, func(c *change) error {
		if !l.Lapsed {
			left = c.countLapse(m.queue, l)
		}
		if wanted && !left && len(l.parcels) == 1 {
			left = c.putOff(m.queue, l)
		}
		if wanted || left {
			c.DeleteLease(m.queue.Lease(l.id))
		} else {
			c.PutLease(m.queue.Lease(l.id), &counted)
		}
		return nil
	})
	m.unclaim(l, err, func() {
		switch {
		case left:
			m.end(l, (*window).retire)
		case wanted:
			m.end(l, (*window).takeBack)
		default:
			l.Lease = counted
		}
	})
	return err
}

// countLapse counts an attempt for each message of a lease, and reports whether that made its only one a dead letter.
func (c *change) countLapse(queue store.Queue, l *lease) (dead bool) {
	reason := "its lease ran out"
	if l.Reader != "" {
		reason = "its lease to " + l.Reader + " ran out"
	}
	for _, p := range l.parcels {
		m := c.load(c.reload(queue, p.number).Record)
		policy := c.mailboxPolicy(queue, m.Record)
		if len(l.parcels) == 1 && c.isToBlame(queue, m.Record, policy) {
			c.countFailure(m)
		} else {
			m.Uncounted++
		}
		m.LeaseLimit = (len(l.parcels) + 1) / 2
		if m.FirstLapse == 0 {
			m.FirstLapse = c.now
		}
		if len(l.parcels) == 1 && m.Failures > 0 && policy.exhausted(m.Failures, c.now.Sub(m.FirstFailure)) {
			c.divert(queue, entry{p.number, m.Record}, hop.Errorf(hop.RetriesExhausted, "given up after attempt %d: %s", m.Attempts(), reason))
			return true
		}
		c.noteFailedAttempt(m, reason)
		c.rewrite(m)
		c.reportAttempt(m)
	}
	return false
}

func (c *change) mailboxPolicy(queue store.Queue, record *store.Record) RetryPolicy {
	if route := c.rules.routeOf(record); route != nil && record.Copy != nil {
		return route.Retry
	}
	_, name := splitQueue(queue)
	return c.rules.mailboxOf(name).Retry
}

// isToBlame reports whether the lapse of a message that was lent alone counts against it. Unless a
// policy was set, it does so only once the reader has shown that it still acknowledges others.
func (c *change) isToBlame(queue store.Queue, record *store.Record, policy RetryPolicy) bool {
	acknowledged := store.Time(c.Count(queue.LastAck()))
	return !policy.NeedsProof || record.Failures > 0 || record.FirstLapse != 0 && acknowledged >= record.FirstLapse
}

// putOff takes the one message of a lapsed lease out of the others' way, and reports whether it did.
// A reader that it crashes would otherwise be given it first every time. One lapse alone is no sign of that.
func (c *change) putOff(queue store.Queue, l *lease) bool {
	e := c.reload(queue, l.parcels[0].number)
	if e.Failures == 0 && e.Attempts() < 2 {
		return false
	}
	m := c.takeFromQueue(queue.Place(e.number), e.Record)
	m.RetryAt = l.Expires
	if m.Failures > 0 {
		policy := c.mailboxPolicy(queue, m.Record)
		m.RetryAt = l.Expires.Add(min(policy.delay(m.Failures), policy.timeLeft(l.Expires.Sub(m.FirstFailure))))
	}
	c.park(m)
	return true
}
