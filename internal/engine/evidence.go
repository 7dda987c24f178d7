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

// keepEvidence stores the first receipt of a message in each role, and returns the one that is kept.
func (c *change) keepEvidence(ref Ref, storedAt store.Time, role store.Role, given *link.Evidence) *Evidence {
	if given == nil || given.Keep <= 0 {
		return nil
	}
	key := ref.EvidenceKey(storedAt, role)
	kept := c.Evidence(key)
	if kept == nil {
		kept = &Evidence{
			Ref: ref, Role: role, Party: given.Party, At: c.now.Time(), ContentType: given.ContentType, Data: given.Data, Covers: given.Covers,
		}
		c.PutEvidence(key, kept)
		c.setTimer(c.now.Add(given.Keep), store.EvidenceTimer, string(key))
	}
	return kept
}

// Issue keeps the receipt that this node is about to give for a message. It returns the first that was
// kept, or nil if none is.
func (e *Engine) Issue(ctx context.Context, ref Ref, receipt *link.Evidence) (kept *Evidence, err error) {
	err = e.update(ctx, func(c *change) error {
		if identity := c.Identity(ref); identity != nil {
			kept = c.keepEvidence(ref, identity.StoredAt, Issued, receipt)
		}
		return nil
	})
	return kept, err
}

// Evidence lists the signed receipts of one message, of one sender's if of has no id, or of everyone's if
// it is empty. Those of one id come in the order in which its messages were stored.
func (e *Engine) Evidence(of Ref, paging Paging) (Page[Evidence], error) {
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *Evidence] { return r.AllEvidence(of, after) })
}
