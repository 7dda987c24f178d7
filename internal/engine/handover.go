package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// A copy whose subscription now leads elsewhere is a stray. It is parked, by whoever would have taken
// it or by a handover, and its hold releases it into the right queue. One that is out stays where it
// is until its call, lease or batch has ended, so it is never in two places; its group waits for it.
// All of this follows from the stored subscription and the counters, so a crash loses no step.

// handOver finishes, in the background, what changes of subscriptions and of rights have left to do.
func (e *Engine) handOver(ctx context.Context) {
	var seen *rules
	untidy := map[uint64]bool{}
	for ctx.Err() == nil {
		// Rules are in force before they are synced. This waits until views agree with them.
		if rules := e.rules(); rules != seen && e.update(ctx, func(*change) error { return nil }) == nil {
			for number, s := range rules.subscribers.byNumber {
				if seen == nil || seen.subscribers.byNumber[number] != s {
					untidy[number] = true
				}
			}
			seen = rules
		}
		for number := range untidy {
			done, err := e.tidy(ctx, number)
			if e.warn(ctx, err, "moving a subscription's copies"); done && err == nil {
				delete(untidy, number)
			}
		}
		wake.Sleep(ctx, housekeepingInterval, nil)
	}
}

// tidy moves a subscription's strays, and forgets what no copy needs. It reports whether all is done.
func (e *Engine) tidy(ctx context.Context, number uint64) (done bool, err error) {
	s := e.rules().subscribers.byNumber[number]
	if s == nil {
		return true, nil
	}
	done = true
	for _, queue := range s.queues {
		left, err := e.moveStrays(ctx, s, queue)
		if err != nil {
			return false, err
		}
		done = done && !left
	}
	if s.Discarding {
		if err := e.eachHeldLane(ctx, number, (*change).discardParked); err != nil {
			return false, err
		}
	}
	if s.Retiming {
		if err := e.retimeCopies(ctx, s); err != nil {
			return false, err
		}
	}
	if !s.Deleted && len(s.Eras) == 1 && len(s.Outlets) == 1 {
		return done, nil
	}
	var spare bool
	if err := e.view(func(r store.Reader) { spare = s.isSpent(r) || prune(r, s.Subscription) != s.Subscription }); err != nil || !spare {
		return false, err
	}
	return false, e.update(ctx, func(c *change) error {
		if s := c.rules.subscribers.byNumber[number]; s != nil {
			c.putSubscription(s.Subscription, s.filter)
		}
		return nil
	})
}

func (s *subscriber) isSpent(r store.Reader) bool {
	return s.Deleted && !s.Arriving && waitingFor(r, s.Number) == 0
}

// waitingFor counts a subscription's unsettled copies, and the messages that it has yet to judge.
func waitingFor(r store.Reader, subscription uint64) uint64 {
	return r.Count(store.CopiesUnsettled(subscription)) + r.Count(store.Unjudged(subscription))
}

// prune returns a subscription without the eras and outlets that no copy needs, or s if there are none.
func prune(r store.Reader, s *store.Subscription) *store.Subscription {
	if s.Arriving {
		return s
	}
	// Copies are still made in this era, and in those after it.
	next, copying := *s, s.Eras[len(s.Eras)-1].Since
	if arrear := r.FirstArrear(s.Number); arrear != nil {
		copying = min(copying, arrear.Era)
	}
	next.Eras = slices.DeleteFunc(slices.Clone(s.Eras), func(era store.Era) bool {
		return era.Since < copying && r.Count(store.Usage(store.Copy{Subscription: s.Number, Era: era.Since}.Account())) == 0
	})
	next.Outlets = slices.DeleteFunc(slices.Clone(s.Outlets), func(outlet store.Outlet) bool {
		return !slices.ContainsFunc(next.Eras, func(era store.Era) bool {
			return era.Queue == outlet.Queue || r.Count(outlet.Queue.CopiesOfEra(store.Copy{Subscription: s.Number, Era: era.Since})) > 0
		})
	})
	if len(next.Eras) == len(s.Eras) && len(next.Outlets) == len(s.Outlets) {
		return s
	}
	return &next
}

func (s *subscriber) straysIn(r store.Reader, queue store.Queue) (count uint64) {
	for i := range s.ways {
		if w := &s.ways[i]; w.fixed != queue || s.Discarding {
			count += r.Count(queue.CopiesOfEra(w.copy))
		}
	}
	return count
}

// moveStrays parks a subscriber's strays in one queue, and reports whether there were any.
func (e *Engine) moveStrays(ctx context.Context, s *subscriber, queue store.Queue) (found bool, err error) {
	// stuck counts those that are out. With it the walk ends at the last stray, not at the queue's end.
	var stuck uint64
	for next := uint64(1); next != 0 && err == nil; {
		var numbers []uint64
		err = e.view(func(r store.Reader) {
			strays, from := s.straysIn(r, queue), next
			if next = 0; strays > stuck {
				found = true
				numbers, next = e.rules().findStrays(r, s.Number, queue, from, strays-stuck)
			}
		})
		if err != nil || len(numbers) == 0 {
			continue
		}
		err = e.withQueue(ctx, queue, func(c *change, isOut func(uint64) bool) error {
			for _, number := range numbers {
				place := queue.Place(number)
				if isOut(number) {
					stuck++
				} else if record := c.Record(place); record != nil && !c.IsSettled(place) && c.rules.isStray(queue, record) {
					c.divert(queue, entry{number, record}, nil)
				}
			}
			return nil
		})
	}
	return found, err
}

// findStrays reads one step of a queue, and returns where to go on, or zero.
func (r *rules) findStrays(in store.Reader, subscription uint64, queue store.Queue, from, most uint64) (numbers []uint64, next uint64) {
	var step budget
	for number, raw := range in.Unsettled(queue, from) {
		if !step.spend(in.Weight(raw)) {
			return numbers, number
		}
		if record := in.Decode(raw); record.Copy != nil && record.Copy.Subscription == subscription && r.isStray(queue, record) {
			if numbers = append(numbers, number); uint64(len(numbers)) == most {
				break
			}
		}
	}
	return numbers, 0
}

// eachHeldLane visits the held lanes of a subscription, in changes of bounded size. A visit that runs
// out of budget returns false, and is made again.
func (e *Engine) eachHeldLane(ctx context.Context, subscription uint64, visit func(*change, store.Lane, *store.Hold, *budget) bool) (err error) {
	prefix := store.CopyLanes(subscription)
	for after, more := prefix, true; more && err == nil; {
		err = e.update(ctx, func(c *change) error {
			var step budget
			more = false
			for lane, hold := range c.Holds(after) {
				if !strings.HasPrefix(string(lane), string(prefix)) {
					break
				}
				if more = !step.spend(0) || !visit(c, lane, hold, &step); more {
					break
				}
				after = lane
			}
			return nil
		})
	}
	return err
}

// hasten ends a lane's wait for its next attempt.
func (c *change) hasten(lane store.Lane, hold *store.Hold, step *budget) bool {
	for position, raw := range c.Parked(lane, hold.Floor) {
		if !step.spend(c.Weight(raw)) {
			return false
		}
		if record := c.Decode(raw); record.RetryAt != 0 {
			// A subscriber can do this again and again, and each wait would leave its timer behind.
			c.DeleteTimer(store.Timer{Due: record.RetryAt, Kind: store.RetryTimer, Subject: string(lane)})
			record.RetryAt = 0
			c.PutRecord(lane.Place(store.Parked, position), record)
			c.stir(lane)
		}
		break
	}
	return true
}

func (c *change) discardParked(lane store.Lane, hold *store.Hold, step *budget) bool {
	for position, raw := range c.Parked(lane, hold.Floor) {
		if !step.spend(c.Weight(raw)) {
			return false
		}
		c.discard(c.load(c.Decode(raw)), hop.Errorf(hop.Refused, "its subscription was deleted with the copies that waited"))
		c.hold(lane).Floor = position + 1
	}
	return true
}
