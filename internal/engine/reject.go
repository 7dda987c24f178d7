package engine

import (
	"strconv"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// keepFailed makes a dead letter of a refused message whose sender is not there to be told.
func (c *change) keepFailed(a *arrival, why *hop.Error) hop.Receipt {
	// A numbered message holds its group by the gap that it leaves.
	a.record.Apart = a.record.Apart || a.record.Envelope.Sequence != 0 && a.record.Copy == nil
	m := c.newMessage(a)
	if m.Position == 0 {
		m.Position = c.Add(store.Positions, 1)
	}
	m.identity.To, m.identity.Group = clip(m.identity.To, maxNameInTrail), clip(m.identity.Group, maxNameInTrail)
	m.identity.Conversation = clip(m.identity.Conversation, maxIDInOutcome)
	c.takeCharge(m.Record)
	c.fail(m, why)
	return receiptOf(m.Ref(), m.identity, hop.Failed)
}

// keepUnderAlias is keepFailed for a message that is invalid, unauthorised or in conflict. It
// takes no id of the sender that a peer names, so that the message can still come under that id.
func (c *change) keepUnderAlias(a *arrival, why *hop.Error) hop.Receipt {
	e := &a.record.Envelope
	alias := a.alias()
	if a.way != link.FromPeer {
		// A source speaks for its sender, who should find the record under the id that it has.
		alias.From, a.record.Source = e.From, a.name
		own := Ref{From: e.From, ID: e.ID}
		if (&hop.Envelope{From: "-", To: "-", ID: e.ID}).Validate() == nil {
			known := c.remembered(own)
			if a.faultID != "" && (known == nil || !wasReadBefore(e, known)) {
				own.ID = a.faultID
				known = c.remembered(own)
			}
			if known == nil || wasReadBefore(e, known) {
				alias = own
			}
		}
	}
	if (&hop.Envelope{From: "-", To: "-", Expires: e.Expires}).Validate() != nil {
		// Such a time cannot be stored, and the message has failed already.
		e.Expires = time.Time{}
	}
	a.record.Alias, a.record.Apart, a.record.Lent = &alias, !c.holdsItsGroup(a), false
	if known := c.remembered(alias); known != nil {
		status := c.engine.status(c.Reader, alias, known)
		c.owe(a.record.Via, addressed(outcomeOf(status, known), &a.record))
		status.Duplicate = true
		return status.Receipt
	}
	return c.keepFailed(a, why)
}

// wasReadBefore reports whether a source's record is the message that is known under its id. That may
// have been retried and delivered since, and must not hold its group a second time.
func wasReadBefore(e *hop.Envelope, known *store.Identity) bool {
	return known.Digest == e.Digest && known.To == e.To && known.Group == e.Group
}

// alias is the identity under which a peer's message is kept if it fails at the door.
func (a *arrival) alias() Ref {
	e := &a.record.Envelope
	id := derivedID("rejected", e.From, e.ID, e.To, e.Group, strconv.FormatUint(e.Sequence, 10), e.Digest.String())
	return Ref{From: reservedPrefix + "peer:" + a.name, ID: id}
}

// holdsItsGroup reports whether later messages must wait behind one that failed at the door. Its origin
// must have the right to send to that group, or a peer could stop the groups of others at will.
func (c *change) holdsItsGroup(a *arrival) bool {
	e := &a.record.Envelope
	// A reload may have granted the right since the message was examined.
	hasRight := a.forbidden == nil || c.rules.checkEnds(a.origin, e) == nil
	return hasRight && c.rules.canHoldGroup(e)
}

func (r *rules) canHoldGroup(e *hop.Envelope) bool {
	names := hop.Envelope{From: e.From, To: e.To, Group: e.Group, Lane: e.Lane}
	return names.Validate() == nil && (e.Group != "" || e.Lane != "") && r.role != home
}

// replaceRejected lets a peer's sound message take the place of a copy that failed at the door, such as
// one that was damaged on its way. It would otherwise wait behind itself.
func (c *change) replaceRejected(a *arrival) {
	if a.way != link.FromPeer || !a.record.Grouped() || !c.anyHeld() || c.hold(a.record.Lane()).Parked == 0 {
		return
	}
	rejected := c.Identity(a.alias())
	if rejected == nil || rejected.Place.Area != store.Parked {
		return
	}
	c.makeWayFor(a, message{c.Record(rejected.Place), rejected})
}

// addressed names an outcome as the previous hop knows the message, which an alias is not.
func addressed(outcome hop.Outcome, record *store.Record) hop.Outcome {
	if record.Alias != nil {
		outcome.From, outcome.ID = clip(record.Envelope.From, maxNameInTrail), clip(record.Envelope.ID, maxIDInOutcome)
		outcome.Stamp = record.Envelope.Stamp
	}
	return outcome
}

// readmit puts a dead letter that was kept under an alias through the door again.
func (c *change) readmit(m message) error {
	a := &arrival{origin: originOf(m.Record), terms: c.rules.terms(m.Envelope.From, m.Envelope.To)}
	a.record = store.Record{Envelope: m.Envelope, Data: m.Data, File: m.File, Via: m.Via}
	a.author, a.authorLane = m.identity.Author, m.identity.AuthorLane
	c.rules.examine(a)
	if c.rules.role == home {
		a.record.Account = m.Account
	}
	c.makeWayFor(a, m)
	// Another author may have taken the id meanwhile. The retry is the operator's decision on any conflict.
	fault := a.fault
	c.separateAuthors(a)
	a.fault = fault
	receipt, _, err := c.store(a, true)
	if m.Via != "" && receipt.Duplicate && receipt.State == hop.Failed {
		// Dropping it as a repeat would let its group go on as if the retry had worked.
		return hop.Errorf(hop.Conflict, "message %.200q has already failed under its own id: discard this copy, and have it sent under a new id", m.Envelope.ID)
	}
	return err
}

// makeWayFor deletes a dead letter that was kept under an alias, and gives an arrival its room and its
// place in the group.
func (c *change) makeWayFor(a *arrival, rejected message) {
	a.allowance = allowance{}
	if rejected.Grouped() {
		a.record.Position = rejected.Position
	}
	c.remove(rejected)
	c.Forget(rejected.Ref(), rejected.identity)
}

// putBack is place for a message that has its position already. Its lane releases it in its turn.
func (c *change) putBack(m message) error {
	route, err := c.namedDestination(m.Record)
	if err != nil {
		return err
	}
	if err := route.admit(&m.Envelope); err != nil {
		return err
	}
	c.park(m)
	return nil
}
