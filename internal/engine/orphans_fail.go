package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// What waits for a party that is removed becomes dead letters, before the start or the reload returns.
// Left where it is, it would go to the next party of that name.

// followParties fails what waits for the removed parties, and then records the present ones. So a
// crash leaves the work to the next start. Queues come first, since a message can leave one to be parked.
func (e *Engine) followParties(ctx context.Context) error {
	if err := e.revokeLeasesWithoutRight(ctx); err != nil {
		return err
	}
	removed := e.rules().removed
	if len(removed) > 0 {
		if err := e.failOrphans(ctx); err != nil {
			return err
		}
	}
	peerQueues, err := e.queuesOfRemovedPeers()
	if err != nil {
		return err
	}
	// No route leads a reply to its peer, so a start does not move it as it does a route's backlog.
	for _, queue := range peerQueues {
		if _, err := e.failOrphansOf(ctx, queue); err != nil {
			return err
		}
	}
	return e.update(ctx, func(c *change) error {
		for name, lost := range removed {
			if lost == lostParty {
				c.RemoveParty(name, c.now, c.rules.lastingQueue(name))
			}
		}
		// What was meant for a name while it was vacant was not meant for its successor.
		for name := range c.rules.successors {
			c.RemoveParty(name, c.now, "")
		}
		for name, party := range c.rules.Parties {
			c.KnowParty(name, party.Generation, c.rules.queueFor(name))
			c.SetTenure(name, c.rules.tenures[name], party.Generation)
		}
		// Anyone may send under any name at an open node, so there a name is nobody's own.
		if !c.rules.open {
			for _, name := range c.rules.SourceSenders {
				c.SetCount(store.HadSource(name), 1)
			}
		}
		for _, queue := range peerQueues {
			c.SetCount(queue.SentBeforeRemoval(), c.Count(queue.HighestMark()))
		}
		c.noteReaders()
		c.PutCheckpoint(store.ReadersFollowed, c.rules.readersDigest())
		c.PutCheckpoint(gatewaysFollowed, c.rules.gatewayRoutes())
		next := *c.rules
		next.removed, next.successors, next.rerouted, next.pastRoutes = nil, nil, nil, nil
		c.rules = &next
		return nil
	})
}

func (e *Engine) failOrphans(ctx context.Context) error {
	queues, err := e.endSubscriptionsOfRemoved(ctx)
	if err != nil {
		return err
	}
	for _, queue := range queues {
		// A copy that is under way ends with the consumer that has it.
		if _, err := e.failOrphansOf(ctx, queue); err != nil {
			return err
		}
	}
	rules := e.rules()
	for _, name := range slices.Sorted(maps.Keys(rules.removed)) {
		e.log.Warn().Str("party", name).Msg("a recipient was removed: what waits for it becomes dead letters, and its subscriptions end")
		if err := e.emptyMailbox(ctx, store.Queue(linkName(Mailbox, name))); err != nil {
			return err
		}
	}
	for _, queue := range rules.linksOfRemoved() {
		// Calls under way cannot be taken back, but they end by themselves.
		if err := e.emptyQueue(ctx, queue, func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
	for _, area := range []store.Area{store.Waiting, store.Parked} {
		if err := e.failOrphansIn(ctx, area); err != nil {
			return err
		}
	}
	return nil
}

// linksOfRemoved returns the queues of the routes that stay, and that lead or led to a removed party.
func (r *rules) linksOfRemoved() (queues []store.Queue) {
	for _, route := range r.Routes {
		queue := route.queue("")
		led := slices.ContainsFunc(r.pastRoutes, func(past pastRoute) bool { return past.Queue == queue && r.removed[past.Party] == lostParty })
		if led || r.removed[r.partyOf(&route)] == lostParty {
			queues = append(queues, queue)
		}
	}
	return queues
}

// endSubscriptionsOfRemoved ends the removed parties' own, those of others that lead to their
// mailboxes, and those whose recipient has gone with them. It returns the queues that may hold copies for those parties.
func (e *Engine) endSubscriptionsOfRemoved(ctx context.Context) (queues []store.Queue, err error) {
	err = e.update(ctx, func(c *change) error {
		all := c.rules.subscribers.byNumber
		for _, number := range slices.Sorted(maps.Keys(all)) {
			s := all[number]
			gone := c.rules.removed[s.Party] == lostParty
			if gone || slices.ContainsFunc(s.ways, func(w way) bool { return c.rules.endsCopiesTo(w.mailbox) }) {
				queues = append(queues, s.queues...)
			}
			// It would make a topic of the name, and senders would be told that their messages were delivered.
			lostRecipient := !s.Deleted && c.rules.isVacated(s.Recipient) && c.rules.wayTo(s.Recipient) == nil
			if gone || c.rules.endsCopiesTo(s.present().mailbox) || lostRecipient {
				stored := *s.Subscription
				stored.Deleted = true
				// All of a removed party's copies fail. Another's may not, and those must go on waiting.
				stored.Paused = s.Paused && !gone
				c.logSubscription(SubscriptionChange{Actor: "configuration"}, "unsubscribe", s, "its party, its recipient or its consumer's party was removed")
				c.putSubscription(&stored, s.filter)
			}
		}
		return nil
	})
	slices.Sort(queues)
	return slices.Compact(queues), err
}

// revokeLeasesWithoutRight ends the leases in others' mailboxes whose readers were removed, or may read there no
// more. They cannot be acknowledged, and would keep their groups from the other readers for up to MaxLease.
func (e *Engine) revokeLeasesWithoutRight(ctx context.Context) error {
	rules := e.rules()
	if rules.role != alone {
		return nil
	}
	var leased []store.Queue
	if err := e.view(func(r store.Reader) { leased = r.LeasedQueues() }); err != nil {
		return err
	}
	for _, queue := range leased {
		m, err := e.mailboxes.acquire(e, queue)
		if err != nil {
			return err
		}
		_, name := splitQueue(queue)
		err = m.revokeLeases(ctx, func(l *lease) bool {
			return l.Reader != "" && (rules.removed[l.Reader] == lostParty || !rules.mayRead(l.Reader, name))
		})
		e.mailboxes.release(m)
		if err != nil {
			return err
		}
	}
	return nil
}

// emptyMailbox does not wait for leases to run out, or a party could put off its own removal.
func (e *Engine) emptyMailbox(ctx context.Context, queue store.Queue) error {
	m, err := e.mailboxes.acquire(e, queue)
	if err != nil {
		return err
	}
	defer e.mailboxes.release(m)
	return e.emptyQueue(ctx, queue, func(ctx context.Context) error {
		return m.revokeLeases(ctx, anyLease)
	})
}

// emptyQueue fails all of a queue's orphans. recall brings back those that are out, as far as it can.
func (e *Engine) emptyQueue(ctx context.Context, queue store.Queue, recall func(context.Context) error) error {
	e.freeze(queue, true)
	defer e.freeze(queue, false)
	for {
		if err := recall(ctx); err != nil {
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

// revokeLeases ends the chosen leases at once, without counting an attempt.
func (m *mailbox) revokeLeases(ctx context.Context, chosen func(*lease) bool) error {
	var ids []string
	m.gate.Lock()
	for id, l := range m.leases {
		if chosen(l) {
			ids = append(ids, id)
		}
	}
	m.gate.Unlock()
	slices.Sort(ids)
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
				switch why := cmp.Or(c.rules.orphanedIn(queue, record), c.rules.lostCaller(queue, record)); {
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
