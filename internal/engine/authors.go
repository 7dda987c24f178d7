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

// separateAuthors gives an arrival an id that no other author has.
func (c *change) separateAuthors(a *arrival) {
	if c.rules.role != alone {
		return // each member would see another author first
	}
	e := &a.record.Envelope
	id, other := idFor(e, a.author, c.remembered)
	// After a restore, the records of two partitions or recipients may be read in the other order. Their
	// ids would then change places, and a later hop would take one of them twice. So an operator decides.
	if other != nil && a.fault == nil && (other.AuthorLane != a.authorLane || other.To != e.To) {
		a.fault = hop.Errorf(hop.IDConflict, "%q has used the id %q in another partition or for another recipient; a retry delivers this message of %q", other.Author, e.ID, a.author)
	}
	e.ID = id
}
