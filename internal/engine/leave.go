package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A recipient changes homes in four steps. The old home calls Leave, and Evacuate until all of the
// recipient's messages are parked; from then on nothing moves them. The new home imports what the old
// one exports. Last, the old home calls Drop. Each step can be made again after a crash.

// isAway reports whether a record belongs to a recipient that has left, or is leaving. A copy goes
// with its subscription.
func (r *rules) isAway(record *store.Record) bool {
	return len(r.away) > 0 && r.away[r.ownerOf(record)]
}

func (r *rules) ownerOf(record *store.Record) (recipient string) {
	if record.Back == OwnFront {
		return ""
	}
	if record.Copy != nil {
		if s, _ := r.wayOf(record.Copy); s != nil {
			return s.Recipient
		}
	}
	return record.Envelope.To
}

func (r *rules) checkPresent(recipient string) error {
	if r.away[recipient] {
		return errMoving(recipient)
	}
	return nil
}

func errMoving(recipient string) error {
	return hop.Errorf(hop.Unavailable, "%.200q is moving, or has moved, to another member", recipient)
}

// Leave stops all delivery to a recipient, and to its subscriptions. The caller accepts nothing more for it.
func (e *Engine) Leave(ctx context.Context, recipient string) error {
	return e.update(ctx, func(c *change) error {
		c.setAway(recipient, true)
		return nil
	})
}

// Welcome ends a recipient's arrival, whether or not anything was imported.
func (e *Engine) Welcome(ctx context.Context, recipient string) error {
	return e.update(ctx, func(c *change) error {
		c.setAway(recipient, false)
		for _, s := range c.rules.subscribersOf(recipient) {
			arrived := *s.Subscription
			arrived.Arriving = false
			c.putSubscription(&arrived, s.filter)
		}
		return nil
	})
}

func (c *change) setAway(recipient string, away bool) {
	if c.rules.away[recipient] == away {
		return
	}
	next := *c.rules
	next.away = map[string]bool{recipient: true}
	if maps.Copy(next.away, c.rules.away); !away {
		delete(next.away, recipient)
	}
	c.SetAway(recipient, away)
	c.rules = &next
}

// Evacuate parks the queued messages of a recipient that has left. It fails with hop.Unavailable
// while any is under way, since that one may yet be delivered from here.
func (e *Engine) Evacuate(ctx context.Context, recipient string) error {
	var rules *rules
	var queues []store.Queue
	err := e.update(ctx, func(c *change) error {
		if rules = c.rules; e.moving != nil {
			return hop.Errorf(hop.Unavailable, "a backlog is following changed routes")
		}
		for _, s := range rules.subscribersOf(recipient) {
			if c.Count(store.Unjudged(s.Number)) > 0 {
				return hop.Errorf(hop.Unavailable, "the subscription %s/%s has messages yet to judge", s.Party, s.Name)
			}
		}
		queues = rules.queuesOf(c.Reader, recipient)
		return nil
	})
	out := 0
	for _, queue := range queues {
		for next := uint64(1); next != 0 && err == nil; {
			next, err = e.parkStep(ctx, queue, next, recipient, &out)
		}
	}
	switch {
	case err != nil:
		return err
	case out > 0:
		return hop.Errorf(hop.Unavailable, "%d messages are in a lease, a call or a batch, or wait for a peer's outcome", out)
	case rules != e.rules():
		return hop.Errorf(hop.Unavailable, "routes or subscriptions have just changed")
	}
	return nil
}

// queuesOf returns the queues that may hold a recipient's messages, or their copies.
func (r *rules) queuesOf(in store.Reader, recipient string) (queues []store.Queue) {
	own := []store.Queue{store.Queue(linkName(Mailbox, recipient))}
	for _, s := range r.subscribersOf(recipient) {
		own = append(own, s.queues...)
	}
	for queue := range in.Queues() {
		if kind, _ := splitQueue(queue); in.Backlog(queue) > 0 && (kind != Mailbox || slices.Contains(own, queue)) {
			queues = append(queues, queue)
		}
	}
	return queues
}

// subscribersOf includes the deleted and the revoked, oldest first.
func (r *rules) subscribersOf(recipient string) (found []*subscriber) {
	for _, number := range slices.Sorted(maps.Keys(r.subscribers.byNumber)) {
		if s := r.subscribers.byNumber[number]; s.Recipient == recipient {
			found = append(found, s)
		}
	}
	return found
}

// parkStep parks what one step of a queue holds for a recipient, and returns where to go on, or zero.
func (e *Engine) parkStep(ctx context.Context, queue store.Queue, from uint64, recipient string, out *int) (next uint64, err error) {
	var numbers []uint64
	err = e.view(func(r store.Reader) {
		var step budget
		for number, raw := range r.Unsettled(queue, from) {
			if !step.spend(r.Weight(raw)) {
				next = number
				break
			}
			if e.rules().ownerOf(r.Decode(raw)) == recipient {
				numbers = append(numbers, number)
			}
		}
	})
	if err != nil || len(numbers) == 0 {
		return next, err
	}
	return next, e.withQueue(ctx, queue, func(c *change, isOut func(uint64) bool) error {
		for _, number := range numbers {
			place := queue.Place(number)
			switch record := c.Record(place); {
			case record == nil || c.IsSettled(place):
			case isOut(number):
				*out++
			default:
				c.divert(queue, entry{number, record}, nil)
			}
		}
		return nil
	})
}

// Drop deletes all that is kept of a recipient that has left, but for what is merely retained.
// It tells nobody: the new home does.
func (e *Engine) Drop(ctx context.Context, recipient string) error {
	// Only a store that is older than the move has anything in a queue.
	if err := e.Evacuate(ctx, recipient); err != nil {
		return err
	}
	for at := (Bookmark{}); !at.Done(); {
		var s *Shipment
		if err := e.view(func(r store.Reader) { s = e.pack(r, recipient, at) }); err != nil {
			return err
		}
		if err := e.update(ctx, func(c *change) error { c.drop(s); return nil }); err != nil {
			return err
		}
		at = s.Next
	}
	return e.update(ctx, func(c *change) error {
		for _, s := range c.rules.subscribersOf(recipient) {
			ended := *s.Subscription
			ended.Deleted, ended.Arriving = true, false
			c.putSubscription(&ended, s.filter)
		}
		return nil
	})
}

func (c *change) drop(s *Shipment) {
	for _, shipped := range s.Groups {
		g := c.Group(shipped.Lane)
		g.Waiting = 0
		c.PutGroup(shipped.Lane, g) // takes it off the list of gaps
		c.ForgetGroup(shipped.Lane)
	}
	for _, shipped := range s.Messages {
		place := shipped.Identity.Place
		record := c.Record(place)
		if record == nil {
			continue
		}
		m := c.load(record)
		if place.Area == store.Parked {
			c.remove(m)
			c.hold(m.Lane()).Floor = place.Number + 1
		} else {
			c.TakeOut(place)
			c.charge(record, -1)
			c.DropPayload(record)
		}
		c.Forget(m.Ref(), m.identity)
	}
	for _, shipped := range s.IDs {
		if identity := c.Identity(shipped.Ref); identity != nil {
			c.Forget(shipped.Ref, identity)
		}
	}
}
