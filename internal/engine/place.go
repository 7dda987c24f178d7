package engine

import (
	"cmp"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// place puts a new message where it goes next, or refuses it without writing.
func (c *change) place(m message) error {
	if err := c.checkAsker(m.Record); err != nil {
		return err
	}
	if m.Lent {
		m.Position = c.Add(store.Positions, 1)
		c.publish(m)
		c.park(m)
		return nil
	}
	route, err := c.namedDestination(m.Record)
	if err != nil {
		return err
	}
	if err := route.admit(&m.Envelope); err != nil {
		return err
	}
	if c.mustSequence(m.Record, route) || c.hasOpenGap(m.Record) {
		return c.sequence(m, route)
	}
	if !c.follow(m) {
		c.enqueue(m, route)
	}
	return nil
}

func (r *Route) admit(envelope *hop.Envelope) error {
	if r.Admit == nil {
		return nil
	}
	return r.Admit(envelope)
}

// mustSequence reports whether the record has to wait for its turn. Earlier hops pass numbers on as they come,
// unless their peer is a program. What that may already hold is only sent again.
func (c *change) mustSequence(record *store.Record, route *Route) bool {
	if !lacksTurn(record) {
		return false
	}
	return route.Kind != PeerLink || record.SentTo == "" && c.Count(route.queue("").InSequence()) > 0
}

func lacksTurn(record *store.Record) bool { return record.Envelope.Sequence != 0 && !record.Sequenced }

// hasOpenGap reports whether a numbered record's group has messages that wait here. They may have come
// before its route led to a peer, and would wait for ever if the missing number were just passed on.
func (c *change) hasOpenGap(record *store.Record) bool {
	return lacksTurn(record) && c.Group(record.Lane()).Waiting > 0
}

// enqueue gives a message its position, and puts it behind all others of its group.
func (c *change) enqueue(m message, route *Route) {
	m.Position = c.Add(store.Positions, 1)
	held := m.Grouped() && c.anyHeld() && c.hold(m.Lane()).Parked > 0
	// Subscribers wait with the route only behind a message that they have not been shown either.
	if !held || !c.hold(m.Lane()).Unjudged {
		c.publish(m)
	}
	// Parking it at once keeps a flood for a held group out of the others' way.
	if held || c.wouldOvertake(m.Record) {
		m.Routed = route.Kind != topic && m.Copy == nil
		c.parkQuietly(m, c.hold(m.Lane()))
		return
	}
	c.putInQueue(m, route)
}

// putInQueue takes a message that has been published. On a topic that settles it, or fails it if it is unfit or nobody had room.
func (c *change) putInQueue(m message, route *Route) {
	if route.Kind == topic && m.Unjudged {
		c.fail(m, cmp.Or(c.unfitForTopic(m), errNobodyHasRoom))
		return
	}
	c.noteQueued(m.Record, route)
	c.putIn(c.engine.moving.detour(m.Record, route.queue(m.Envelope.To)), m)
	if route.Kind == topic {
		c.deliver(m.identity.Place.Queue(), entry{m.identity.Place.Number, m.Record})
	}
}

func (c *change) putIn(queue store.Queue, m message) {
	m.identity.Place = c.append(queue, m.Record)
	c.retimeCopy(m)
	c.PutIdentity(m.Ref(), m.identity)
	c.countCopyIn(m.identity.Place, m.Record)
}

// takeFromQueue removes an unsettled record from its queue, to be put elsewhere in the same change.
func (c *change) takeFromQueue(place store.Place, record *store.Record) message {
	c.TakeOut(place)
	c.Add(place.Queue().Departed(), 1)
	c.engine.moved.add(place.Queue())
	c.countCopyOut(place, record)
	record.Routed = record.Copy == nil
	return c.load(record)
}
