package engine

import (
	"context"
	"iter"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Evidence is a signed receipt as it is kept.
type Evidence = store.Evidence

// The roles of a signed receipt.
const (
	Received store.Role = "received" // the recipient signed it
	Issued   store.Role = "issued"   // this node signed it, for the sender
)

// keepEvidence stores the first receipt of a message in each role.
func (c *change) keepEvidence(ref Ref, storedAt store.Time, role store.Role, given *link.Evidence) {
	if given == nil || given.Keep <= 0 {
		return
	}
	if key := ref.EvidenceKey(storedAt, role); c.Evidence(key) == nil {
		evidence := &Evidence{
			Ref: ref, Role: role, Party: given.Party, At: c.now.Time(), ContentType: given.ContentType, Data: given.Data,
			Covers: given.Covers, Says: given.Says,
		}
		if identity := c.Identity(ref); identity != nil {
			evidence.Charge.Account = identity.Charge.Account
		}
		c.PutEvidence(key, evidence)
		c.setTimer(c.now.Add(given.Keep), store.EvidenceTimer, string(key))
	}
}

// Issue keeps the receipt that this node is about to give for a message, unless it has kept one before.
func (e *Engine) Issue(ctx context.Context, ref Ref, receipt *link.Evidence) error {
	return e.update(ctx, func(c *change) error {
		if identity := c.Identity(ref); identity != nil {
			c.keepEvidence(ref, identity.StoredAt, Issued, receipt)
		}
		return nil
	})
}

// Evidence lists the signed receipts of one message, of one sender's if of has no id, or of everyone's if
// it is empty. Those of one id come in the order in which its messages were stored.
func (e *Engine) Evidence(of Ref, paging Paging) (Page[Evidence], error) {
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *Evidence] { return r.AllEvidence(of, after) })
}

// Issued returns the receipt that Issue has kept for a message whose id is still taken, or nil.
func (e *Engine) Issued(ref Ref) (kept *Evidence, err error) {
	err = e.view(func(r store.Reader) {
		if identity := r.Identity(ref); identity != nil && !identity.Lost && e.rules().remembers(r, ref, identity, store.At(e.now())) {
			kept = r.Evidence(ref.EvidenceKey(identity.StoredAt, Issued))
		}
	})
	return kept, err
}
