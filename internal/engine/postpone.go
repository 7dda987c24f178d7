package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A stream postpones a message by parking it although it has not failed: it is large, its peer has no room
// for it, or its group is held. After a start-over the peer may hold that message already. So it stays tied
// to that peer, which alone can end it: it does not expire, take another route, or let itself be discarded.

// postpone parks a record that the stream has read. why, if set, is for its trail.
func (c *change) postpone(s *stream, number uint64, why *hop.Error) {
	place := s.queue.Place(number)
	record := c.Record(place)
	if record == nil || c.IsSettled(place) {
		return
	}
	m := c.takeFromQueue(place, record)
	if before := s.exposure(number); before != unsent && s.postponesResent() {
		_, m.SentTo = splitQueue(s.queue)
		c.hold(m.Lane()).Resending = true
		if before == sent {
			m.identity.State = hop.Forwarded
		}
	}
	if why != nil && !hasEvent(m.identity, eventParked) {
		c.note(m, c.event(eventParked, why))
	}
	c.park(m)
}

// postponesResent is false in a cluster, where a parked message may move to another home.
func (s *stream) postponesResent() bool { return s.kind == PeerLink && s.engine.rules().role == alone }

// mayBeFurtherOn reports whether a node beyond this one may hold a record, or have delivered it.
func (r *rules) mayBeFurtherOn(record *store.Record) bool {
	if !record.Envelope.Resent {
		return record.SentTo != ""
	}
	route := r.routeOf(record)
	return route != nil && route.Kind == PeerLink
}

func checkUnsent(record *store.Record) error {
	if record.SentTo == "" {
		return nil
	}
	return hop.Errorf(hop.Conflict, "message %q is being sent again, and peer %q may have it", record.Ref().ID, record.SentTo)
}

// takeOutcomeOfPostponed applies an outcome to a message that is waiting to be sent to that peer again.
func (c *change) takeOutcomeOfPostponed(peer string, identity *store.Identity, outcome hop.Outcome) {
	if identity.State.Final() || isSettled(c.Reader, identity) {
		return
	}
	m := message{c.Record(identity.Place), identity}
	if m.Record == nil || m.SentTo != peer {
		return
	}
	if outcome.State.Final() && identity.Place.Area == store.Parked {
		// Only a queued record can be settled.
		c.unpark(m)
		c.putIn(store.Queue(linkName(PeerLink, peer)), m)
	}
	c.takeOutcome(m, outcome, func(uint64) *store.Record { return m.Record })
}
