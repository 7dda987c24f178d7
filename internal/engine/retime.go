package engine

import (
	"context"

	"github.com/relay/relay/internal/store"
)

// A timer is set by the terms of its day. This file sets new ones for what already waits when those terms change.

// retimeGaps applies the terms in force to the gaps that are open. A start does it too, so a crash loses no step.
func (e *Engine) retimeGaps(ctx context.Context) error {
	for after := store.Lane(""); ; {
		var lanes []store.Lane
		err := e.view(func(r store.Reader) {
			var step budget
			for lane := range r.Gaps(after) {
				if !step.spend(0) {
					break
				}
				lanes = append(lanes, lane)
			}
		})
		if err != nil || len(lanes) == 0 {
			return err
		}
		err = e.update(ctx, func(c *change) error {
			for _, lane := range lanes {
				c.retimeGap(c.numberedGroup(lane))
				after = lane
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

func (c *change) retimeGap(g numberedGroup) {
	timeout := g.terms.Sequencing.GapTimeout
	if g.Waiting == 0 || timeout == 0 || g.GapReported && !g.terms.SkipGaps || c.rules.away[groupOf(g.lane).To] {
		return
	}
	if g.GapReported && !c.now.Time().Before(g.GapSince.Add(timeout)) {
		c.skipGap(g, "agreement")
	} else {
		// One that timed out under a shorter time-out has the rest of the longer one.
		g.GapReported = false
	}
	g.Timed = false
	c.saveGroup(g)
}

// retimeCopies gives the copies that wait a timer for their subscription's changed expiry. It walks the queues
// first and the held groups last. A copy that enters a queue meanwhile gets its timer there, so none slips through.
func (e *Engine) retimeCopies(ctx context.Context, s *subscriber) error {
	for _, queue := range s.queues {
		if err := e.retimeQueue(ctx, s, queue); err != nil {
			return err
		}
	}
	reached := map[store.Lane]uint64{}
	err := e.eachHeldLane(ctx, s.Number, func(c *change, lane store.Lane, hold *store.Hold, step *budget) bool {
		for position, raw := range c.Parked(lane, max(hold.Floor, reached[lane])) {
			if !step.spend(c.Weight(raw)) {
				reached[lane] = position
				return false
			}
			c.retimeStored(c.Decode(raw))
		}
		return true
	})
	if err != nil {
		return err
	}
	return e.update(ctx, func(c *change) error {
		// A later version needs a walk of its own.
		if current := c.rules.subscribers.byNumber[s.Number]; current != nil && current.Version == s.Version {
			next := *current.Subscription
			next.Retiming = false
			c.putSubscription(&next, current.filter)
		}
		return nil
	})
}

func (e *Engine) retimeQueue(ctx context.Context, s *subscriber, queue store.Queue) (err error) {
	var tail uint64
	for next := uint64(1); next != 0 && err == nil; {
		err = e.update(ctx, func(c *change) error {
			if next == 1 {
				tail = c.Count(queue.Tail())
			}
			var step budget
			for number, raw := range c.Unsettled(queue, next) {
				if number > tail {
					break
				}
				if !step.spend(c.Weight(raw)) {
					next = number
					return nil
				}
				if record := c.Decode(raw); record.Copy != nil && record.Copy.Subscription == s.Number {
					c.retimeStored(record)
				}
			}
			next = 0
			return nil
		})
	}
	return err
}

// retimeStored is retimeCopy for a record that stays in its place.
func (c *change) retimeStored(record *store.Record) {
	m := c.load(record)
	if c.retimeCopy(m) {
		c.PutIdentity(m.Ref(), m.identity)
	}
}

// retimeCopy moves the expiry timer of a copy whose subscription is being retimed, and passes over any other record.
// It reports whether it has changed the identity, which the caller stores.
func (c *change) retimeCopy(m message) bool {
	if m.Copy == nil || m.Dead {
		return false
	}
	if s, _ := c.rules.wayOf(m.Copy); s == nil || !s.Retiming || c.rules.deadline(m.Record).IsZero() {
		return false
	}
	c.moveExpiryTimer(m)
	return true
}

// moveExpiryTimer replaces a message's timer, since a party could otherwise pile them up by changing its terms.
// The caller stores the identity.
func (c *change) moveExpiryTimer(m message) {
	subject := m.Ref().Text()
	if m.identity.ExpiryTimer != 0 {
		c.DeleteTimer(store.Timer{Due: m.identity.ExpiryTimer, Kind: store.ExpiryTimer, Subject: subject})
	}
	m.identity.ExpiryTimer = c.timerDue(store.At(c.rules.deadline(m.Record)), store.ExpiryTimer)
	c.setTimer(m.identity.ExpiryTimer, store.ExpiryTimer, subject)
}
