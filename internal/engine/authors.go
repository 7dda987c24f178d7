package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A source has one sender, but its topic may hold the messages of several authors, who choose their ids
// independently. The first author of an id keeps it, and each of the others gets one that is derived from it.

// idFor returns the id of an author's message. If that is new because another author has the
// message's own, it also returns the identity of that other message.
func idFor(e *hop.Envelope, author string, lookUp func(Ref) *store.Identity) (id string, other *store.Identity) {
	if author == "" {
		return e.ID, nil
	}
	// The derived id comes first, since it can outlast the one that it made way for.
	derived := derivedID("shared", author, e.ID)
	if lookUp(Ref{From: e.From, ID: derived}) != nil {
		return derived, nil
	}
	// An id without an author, as all of format 1 are, may be this very message's.
	other = lookUp(Ref{From: e.From, ID: e.ID})
	if other == nil || other.Author == "" || other.Author == author || hasComeRound(e, author, lookUp) {
		return e.ID, nil
	}
	return derived, other
}

// hasComeRound reports whether a message's author has it, by this node's sources, from the sender that now reads it.
func hasComeRound(e *hop.Envelope, author string, lookUp func(Ref) *store.Identity) bool {
	for range maxHops {
		if author == e.From {
			return true
		}
		earlier := lookUp(Ref{From: author, ID: e.ID})
		if earlier == nil {
			break
		}
		author = earlier.Author
	}
	return false
}

// rememberedFor returns the identity under ref if its id is taken now, or was when a source's record was written.
// So a record that is read again after a restore finds the same authors, and gets the same id.
func (c *change) rememberedFor(a *arrival, ref Ref) *store.Identity {
	identity := c.ProbeIdentity(ref)
	if identity == nil {
		return nil
	}
	terms := c.rules.terms(ref.From, identity.To)
	if !identity.Lost && a.writtenAt > 0 && terms.covers(c.Reader, ref.From, identity.Age, max(a.writtenAt, identity.StoredAt)) {
		return identity
	}
	return c.remembered(ref)
}

// keepsForAuthors reports whether rememberedFor may still need an id whose window has ended. A backup may be
// restored for as long as the window lasts, so an author's id is kept for a second one.
func (r *rules) keepsForAuthors(in store.Reader, ref Ref, identity *store.Identity, now store.Time) bool {
	if identity.Author == "" {
		return false
	}
	terms := r.terms(ref.From, identity.To)
	return terms.covers(in, ref.From, identity.Age, now.Add(-terms.Window.Time))
}

// separateAuthors gives an arrival an id that no other author has.
func (c *change) separateAuthors(a *arrival) {
	if c.rules.role != alone {
		return // each member would see another author first
	}
	e := &a.record.Envelope
	id, other := idFor(e, a.author, func(ref Ref) *store.Identity { return c.rememberedFor(a, ref) })
	// After a restore, the records of two partitions or recipients may be read in the other order. Their
	// ids would then change places, and a later hop would take one of them twice. So an operator decides.
	if other != nil && a.fault == nil && (other.AuthorLane != a.authorLane || other.To != e.To) {
		a.fault = hop.Errorf(hop.IDConflict, "%q has used the id %q in another partition or for another recipient; a retry delivers this message of %q", other.Author, e.ID, a.author)
	}
	e.ID = id
}
