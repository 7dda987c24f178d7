package engine

import (
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// A change of routes can give a numbered group another last hop. So every hop keeps the group's place, and tells
// it to a peer until that peer has delivered one of the group. The place is never beyond a message that is under way.

// A queuedTurn is a message that has had its turn here and has joined a queue.
type queuedTurn struct {
	lane   store.Lane
	number uint64
	toPeer bool
}

func (r *rules) keepsPlaceOf(record *store.Record) bool {
	return record.Envelope.Sequence != 0 && record.Copy == nil && r.role == alone
}

// noteQueued leaves the writing to the end of the change, since its caller may be about to save the group.
func (c *change) noteQueued(record *store.Record, route *Route) {
	if record.Sequenced && c.rules.keepsPlaceOf(record) {
		c.turns = append(c.turns, queuedTurn{record.Lane(), record.Envelope.Sequence, route.Kind == PeerLink})
	}
}

func (c *change) writeQueuedTurns() {
	for _, turn := range c.turns {
		g := c.Group(turn.lane)
		var first uint64
		if turn.toPeer {
			first = turn.number
		}
		unchanged := g.Peer == "" && g.FirstUnderWay == first
		followsAnother := g.FirstUnderWay != 0 && g.FirstUnderWay < first
		if g.Passed == 0 || unchanged || followsAnother {
			continue
		}
		g.Peer, g.FirstUnderWay = "", first
		c.PutGroup(turn.lane, g)
	}
}

// noteDelivered keeps the place of a group whose message a peer has delivered.
func (c *change) noteDelivered(record *store.Record, identity *store.Identity) {
	_, peer := splitQueue(identity.Place.Queue())
	if !c.rules.keepsPlaceOf(record) || !c.rules.routeOf(record).leadsToPeer(peer) {
		return
	}
	g, number := c.Group(record.Lane()), record.Envelope.Sequence
	// A lower number that came later shows that the last hop has forgotten the group, and begun it again.
	isNews := number > g.Passed || record.StoredAt > store.At(g.Active)
	switch {
	case record.Sequenced && g.FirstUnderWay != 0 && number < g.Passed:
		g.FirstUnderWay = max(g.FirstUnderWay, number+1)
	case record.Sequenced && g.FirstUnderWay != 0:
		g.FirstUnderWay = 0
	case !record.Sequenced && g.Waiting == 0 && isNews && endsAtANode(identity.Beyond):
		active := max(record.StoredAt, store.At(g.Active))
		g.Group = ordering.Group{Passed: number, Highest: number, Ended: record.Envelope.Last, Active: active.Time()}
		g.FirstUnderWay = 0
	default:
		return
	}
	g.Peer = peer
	if g.Charge.Account == "" {
		g.Charge.Account = c.rules.idAccount(record)
	}
	c.PutGroup(record.Lane(), g)
}

// endsAtANode reports whether a message's last hop had stored it. A program does not, and may take numbers as they come.
func endsAtANode(trail []hop.Event) bool {
	return slices.ContainsFunc(trail, func(e hop.Event) bool { return e.Event == string(hop.Stored) && e.Node == trail[len(trail)-1].Node })
}

// tellPlace adds a group's place to the envelope that goes to a peer, if the group has last gone another way.
func (e *Engine) tellPlace(r store.Reader, record *store.Record, queue store.Queue, sent *hop.Envelope) {
	if !e.rules().keepsPlaceOf(record) {
		return
	}
	_, peer := splitQueue(queue)
	g := r.Group(record.Lane())
	passed, at := g.Passed, store.At(g.Active)
	if g.FirstUnderWay != 0 {
		passed = g.FirstUnderWay - 1
	}
	if record.Sequenced {
		// It has had its turn, so its group must not count as idle however long it has waited since.
		at = store.At(e.now())
	}
	// What comes after a group's end belongs to a new use of its name. An earlier hop may have told a later place.
	if g.Peer != peer && (record.Sequenced || !g.Ended) && sent.Passed < passed && passed < sent.Sequence {
		sent.Passed, sent.PassedAt = passed, uint64(at)
	}
}

// takePlace goes on from where an envelope says that the group stands, unless this node's terms would have forgotten that.
func (c *change) takePlace(g numberedGroup, e *hop.Envelope) {
	passed, limits, now := e.Passed, g.terms.Sequencing, c.now.Time()
	if passed == 0 || passed >= e.Sequence || g.Waiting > 0 {
		return
	}
	told := ordering.Group{Passed: passed, Highest: passed, Active: store.Time(min(e.PassedAt, uint64(c.now))).Time()}
	if !told.Forgotten(limits, now) && (passed > g.Passed || g.Forgotten(limits, now)) {
		g.Group.Group = told
	}
}
