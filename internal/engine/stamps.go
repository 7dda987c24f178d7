package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A later hop gets a known id in three cases: a node sends again, a sender retries at a first hop that has lost data,
// or the id is used again after its window. Only the last is a new message. So the first hop stamps each message,
// and adds the highest stamp that it has really forgotten. Data loss can only lower that, and no two clocks are compared.

// isEarlierUse reports whether other is the stamp of a message that the first hop had forgotten when it gave out stamp.
func isEarlierUse(other, stamp, forgotten uint64) bool {
	return other != 0 && other <= forgotten && other < stamp
}

// stamp marks a message of which this node is the first hop. Stamps rise even if the clock goes back, so that
// no message in a backup has a higher one than a message that came after it. A node without peers stamps too,
// since a reload may lead its backlog to one.
func (c *change) stamp(a *arrival) {
	e := &a.record.Envelope
	e.Stamp, e.Forgotten = 0, 0
	if c.rules.role != alone {
		return
	}
	e.Stamp = max(uint64(max(c.now, 0)), c.Count(store.LastStamp)+1)
	c.SetCount(store.LastStamp, e.Stamp)
	if a.way == fromNode && a.writtenAt > 0 {
		// Only a later hop knows whether the recipient's name has passed on since, and it goes by the stamp.
		e.Stamp = min(e.Stamp, uint64(a.writtenAt))
	}
	if !a.placeID && c.mayBeKnownBeyond() {
		e.Forgotten = c.forgotten(e.From, e.To)
	}
}

// endWindow forgets an id whose time is up.
func (c *change) endWindow(ref Ref, identity *store.Identity) {
	c.freeID(ref, identity)
	if identity.Via == "" && identity.Stamp != 0 && c.mayBeKnownBeyond() {
		c.noteForgotten(ref.From, identity.To, identity.Stamp)
	}
}

// takenID returns the known message that an arrival repeats, or nil if it is new. It forgets an earlier use of the id.
func (c *change) takenID(a *arrival) (*store.Identity, error) {
	ref, e := a.record.Ref(), &a.record.Envelope
	known := c.remembered(ref)
	if known == nil || a.record.Via == "" || !isEarlierUse(known.Stamp, e.Stamp, e.Forgotten) {
		return known, nil
	}
	if !isSettled(c.Reader, known) {
		return nil, hop.Errorf(hop.IDConflict, "an earlier message with this id is still at node %q: retry this one when that is settled", c.engine.Node())
	}
	c.freeID(ref, known)
	c.Add(store.RevivedIdentities, 1)
	return nil, nil
}

// checkWrittenFor refuses a peer's, a source's or a replayed message that was written before its recipient's name passed to another party.
// One whose link outlasts the party is only marked.
func (c *change) checkWrittenFor(a *arrival) error {
	if a.writtenAt <= 0 && a.holder == 0 {
		return nil
	}
	if taker := c.rules.takerOf(&a.record); taker != "" && c.wasWrittenForEarlier(a, taker) {
		return errRemoved(taker)
	}
	if to := a.record.Envelope.To; c.rules.agreements[to] != nil {
		a.record.ForEarlierParty = c.wasWrittenForEarlier(a, to)
	}
	return nil
}

// wasWrittenForEarlier reports whether a message was written before a name passed on. That compares two clocks.
// A deferred record also has the node's own word for it, since a producer's clock may be far ahead.
func (c *change) wasWrittenForEarlier(a *arrival, name string) bool {
	passedOn := max(c.RemovedAt(name), c.rules.passedOnAt(c.Reader, name))
	if passedOn == stillPassing || c.rules.successors[name] {
		passedOn = c.now
	}
	writtenBefore := a.writtenAt > 0 && a.writtenAt <= passedOn
	readBefore := a.holder != 0 && a.holder < holderSince(passedOn)
	return writtenBefore || readBefore
}
