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

// What waits for a party that is removed becomes dead letters, before the start or the reload returns.
// Left where it is, it would go to the next party of that name.

// findRemoved returns the parties that the rules no longer have or have replaced, and the
// mailboxes with a backlog that nobody may read.
func (r *rules) findRemoved(in store.Reader) map[string]bool {
	removed := map[string]bool{}
	if r.role != alone {
		return removed
	}
	for name, generation := range in.KnownParties() {
		if party, kept := r.Parties[name]; !kept || party.Generation > generation {
			removed[name] = true
		}
	}
	for queue := range in.Queues() {
		kind, name := splitQueue(queue)
		if kind == Mailbox && r.mailboxOf(name) != &unroutedMailbox && !r.hasReader(name) && in.Backlog(queue) > 0 {
			removed[name] = true
		}
	}
	return removed
}

// newRulesFor indexes a configuration, and compares its parties with the journal's.
func (e *Engine) newRulesFor(config Config) (*rules, error) {
	rules := newRules(config)
	return rules, e.view(func(r store.Reader) { rules.removed = rules.findRemoved(r) })
}

// orphaned returns why a record has lost its recipient, or nil. A route to any link but a mailbox
// says by itself where a message goes, and stays in force.
func (r *rules) orphaned(record *store.Record) *hop.Error {
	if len(r.removed) == 0 {
		return nil
	}
	if record.Copy != nil {
		if s, _ := r.wayOf(record.Copy); s != nil && r.removed[s.Party] {
			return hop.Errorf(hop.UnknownRecipient, "the party %q, whose subscription made this copy, was removed", s.Party)
		}
		return nil
	}
	if route := r.routeOf(record); r.removed[record.Envelope.To] && (route == nil || route.Kind == Mailbox) {
		return hop.Errorf(hop.UnknownRecipient, "the recipient %q was removed before it took the message", record.Envelope.To)
	}
	return nil
}

// wayOn is destination for a message that is stored already.
func (r *rules) wayOn(record *store.Record) (*Route, error) {
	if why := r.orphaned(record); why != nil {
		return nil, why
	}
	return r.destination(record)
}

// followParties fails what waits for the removed parties, and then records the present ones. So a
// crash leaves the work to the next start. Queues come first, since a message can leave one to be parked.
func (e *Engine) followParties(ctx context.Context) error {
	removed := e.rules().removed
	for _, name := range slices.Sorted(maps.Keys(removed)) {
		e.log.Warn().Str("party", name).Msg("a recipient was removed: what waits for it becomes dead letters, and its subscriptions end")
		if err := e.emptyQueuesOf(ctx, name); err != nil {
			return err
		}
	}
	if len(removed) > 0 {
		for _, area := range []store.Area{store.Waiting, store.Parked} {
			if err := e.failOrphansIn(ctx, area); err != nil {
				return err
			}
		}
	}
	return e.update(ctx, func(c *change) error {
		for name := range removed {
			c.ForgetParty(name)
		}
		for name, party := range c.rules.Parties {
			c.KnowParty(name, party.Generation)
		}
		next := *c.rules
		next.removed = nil
		c.rules = &next
		return nil
	})
}

func (e *Engine) emptyQueuesOf(ctx context.Context, party string) error {
	var queues []store.Queue
	err := e.update(ctx, func(c *change) error {
		for _, stored := range c.Subscriptions("", party) {
			s := c.rules.subscribers.byNumber[stored.Number]
			queues = append(queues, s.queues...)
			stored.Deleted, stored.Paused = true, false
			c.logSubscription(SubscriptionChange{Actor: "configuration"}, "unsubscribe", s, "its party was removed")
			c.putSubscription(stored, s.filter)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, queue := range queues {
		// A copy that is under way ends with the consumer that has it.
		if _, err := e.failOrphansOf(ctx, queue); err != nil {
			return err
		}
	}
	return e.emptyMailbox(ctx, store.Queue(linkName(Mailbox, party)))
}

// emptyMailbox does not wait for leases to run out, or a party could put off its own removal.
func (e *Engine) emptyMailbox(ctx context.Context, queue store.Queue) error {
	m, err := e.mailboxes.acquire(e, queue)
	if err != nil {
		return err
	}
	defer e.mailboxes.release(m)
	e.freeze(queue, true)
	defer e.freeze(queue, false)
	for {
		if err := m.revokeLeases(ctx); err != nil {
			return err
		}
		// A pull that began before the queue was frozen may still make its lease.
		out, err := e.failOrphansOf(ctx, queue)
		if err != nil || out == 0 {
			return err
		}
		if !wake.Sleep(ctx, settlePoll, nil) {
			return unavailable(ctx.Err())
		}
	}
}

// revokeLeases ends every lease at once, without counting an attempt.
func (m *mailbox) revokeLeases(ctx context.Context) error {
	m.gate.Lock()
	ids := slices.Collect(maps.Keys(m.leases))
	m.gate.Unlock()
	for _, id := range ids {
		l := m.claim(id)
		if l == nil {
			continue
		}
		err := m.engine.update(ctx, func(c *change) error {
			c.DeleteLease(m.queue.Lease(id))
			return nil
		})
		m.unclaim(l, err, func() { m.end(l, (*window).takeBack) })
		if err != nil {
			return err
		}
	}
	return nil
}

// failOrphansOf fails the orphans in a queue, and returns how many it had to leave because they are out.
func (e *Engine) failOrphansOf(ctx context.Context, queue store.Queue) (out int, err error) {
	var tail uint64
	err = e.view(func(r store.Reader) { tail = r.Count(queue.Tail()) })
	for next := uint64(1); next <= tail && err == nil; {
		from := next
		next = tail + 1
		err = e.withQueue(ctx, queue, func(c *change, isOut func(uint64) bool) error {
			var step budget
			for number, raw := range c.Unsettled(queue, from) {
				if number > tail || !step.spend(c.Weight(raw)) {
					next = number
					break
				}
				record := c.Decode(raw)
				switch why := c.rules.orphaned(record); {
				case why == nil:
				case isOut(number):
					out++
				default:
					c.divert(queue, entry{number, record}, why)
				}
			}
			return nil
		})
	}
	return out, err
}

// failOrphansIn fails the orphans that are parked, or wait for a number.
func (e *Engine) failOrphansIn(ctx context.Context, area store.Area) error {
	var after *store.Place
	for more := true; more; {
		var found []store.Place
		more = false
		err := e.view(func(r store.Reader) {
			var step budget
			for place, record := range r.AllRecords(area, after) {
				if !step.spend(len(record.Data)) {
					more = true
					return
				}
				after = &place
				if !record.Dead && e.rules().orphaned(record) != nil {
					found = append(found, place)
				}
			}
		})
		if err == nil && len(found) > 0 {
			err = e.update(ctx, func(c *change) error {
				for _, place := range found {
					c.failOrphan(place)
				}
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) failOrphan(place store.Place) {
	record := c.Record(place)
	if record == nil || record.Dead {
		return
	}
	m, why := c.load(record), c.rules.orphaned(record)
	if why == nil {
		return
	}
	if place.Area == store.Waiting {
		c.leaveGap(m)
	}
	c.fail(m, why)
}

// leaveGap takes a waiting message out of its group, as if its number had never come.
func (c *change) leaveGap(m message) {
	g := c.numberedGroup(m.Lane())
	g.Waiting--
	if g.Waiting == 0 {
		g.GapSince, g.GapReported = time.Time{}, false
	}
	c.saveGroup(g)
	c.TakeOut(m.identity.Place)
	m.Sequenced, m.Apart, m.Position = false, true, c.Add(store.Positions, 1)
}
