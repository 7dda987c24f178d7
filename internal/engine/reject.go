package engine

import (
	"strconv"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// keepFailed makes a dead letter of a refused message whose sender is not there to be told.
func (c *change) keepFailed(a *arrival, why *hop.Error) hop.Receipt {
	// A numbered message holds its group by the gap that it leaves.
	a.record.Apart = a.record.Apart || a.record.Envelope.Sequence != 0
	m := c.newMessage(a)
	m.Position = c.Add(store.Positions, 1)
	m.identity.To, m.identity.Group = clip(m.identity.To, maxNameInTrail), clip(m.identity.Group, maxNameInTrail)
	m.identity.Conversation = clip(m.identity.Conversation, maxIDInOutcome)
	c.takeCharge(m.Record)
	c.fail(m, why)
	return receiptOf(m.Ref(), m.identity, hop.Failed)
}

// keepUnderAlias is keepFailed for a message that is invalid, unauthorised or in conflict. It must
// touch no id or group of the sender that it names, or a peer could spoil those at will.
func (c *change) keepUnderAlias(a *arrival, why *hop.Error) hop.Receipt {
	e := &a.record.Envelope
	id := derivedID("rejected", e.From, e.ID, e.To, e.Group, strconv.FormatUint(e.Sequence, 10), e.Digest.String())
	alias := Ref{From: reservedPrefix + "peer:" + a.name, ID: id}
	if a.way != link.FromPeer {
		// A source speaks for its sender, who should find the record under the id that it has.
		alias.From, a.record.Source = e.From, a.name
		own := Ref{From: e.From, ID: e.ID}
		if (&hop.Envelope{From: "-", To: "-", ID: e.ID}).Validate() == nil {
			if known := c.remembered(own); known == nil || known.State == hop.Failed && known.Digest == e.Digest {
				alias = own
			}
		}
	}
	a.record.Alias, a.record.Apart, a.record.Lent = &alias, true, false
	if known := c.remembered(alias); known != nil {
		status := c.engine.status(c.Reader, alias, known)
		c.owe(a.record.Via, addressed(outcomeOf(status), &a.record))
		status.Duplicate = true
		return status.Receipt
	}
	return c.keepFailed(a, why)
}

// addressed names an outcome as the previous hop knows the message, which an alias is not.
func addressed(outcome hop.Outcome, record *store.Record) hop.Outcome {
	if record.Alias != nil {
		outcome.From, outcome.ID = clip(record.Envelope.From, maxNameInTrail), clip(record.Envelope.ID, maxIDInOutcome)
	}
	return outcome
}

// readmit puts a dead letter that was kept under an alias through the door again.
func (c *change) readmit(m message) error {
	a := &arrival{origin: origin{link.FromSource, m.Source}, terms: c.rules.terms(m.Envelope.From, m.Envelope.To)}
	if m.Via != "" {
		a.origin = origin{link.FromPeer, peerOf(m.Via)}
	}
	a.record = store.Record{Envelope: m.Envelope, Data: m.Data, File: m.File, Via: m.Via}
	if c.rules.examine(a); c.rules.role == home {
		a.record.Account = m.Account
	}
	c.remove(m)
	c.Forget(m.Ref(), m.identity)
	_, _, err := c.store(a, true)
	return err
}
