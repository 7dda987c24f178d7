package store

import (
	"fmt"
	"iter"
	"time"

	"github.com/relay/relay/hop"
)

// A Role says which way a signed receipt went.
type Role string

// Evidence is a signed receipt for a message. Nothing refers to it, and it refers to nothing.
type Evidence struct {
	Ref         `cbor:"1,keyasint"`
	Role        Role       `json:"role" cbor:"2,keyasint"`
	Party       string     `json:"party" cbor:"3,keyasint"`
	At          time.Time  `json:"at" cbor:"4,keyasint"`
	ContentType string     `json:"content_type" cbor:"5,keyasint"`
	Data        []byte     `json:"body_base64" cbor:"6,keyasint"`
	Covers      hop.Digest `json:"-" cbor:"7,keyasint"`
	// Charge counts it beside the ids of its message's sender, which it outlasts.
	Charge IDCharge `json:"-" cbor:"8,keyasint,omitzero"`
	// Says is link.Evidence's. It is zero in a receipt of the first format.
	Says hop.Digest `json:"-" cbor:"9,keyasint,omitzero"`
}

// An EvidenceKey names one receipt.
type EvidenceKey string

// EvidenceKey tells messages apart by the time of storing, since evidence outlives the duplicate window.
func (r Ref) EvidenceKey(storedAt Time, role Role) EvidenceKey {
	return EvidenceKey(fmt.Sprintf("%s\x00%016x%s", r.Text(), int64(storedAt), role))
}

func (k EvidenceKey) key() key { return tableEvidence.key().name(string(k)) }

// Evidence returns a receipt, or nil.
func (r Reader) Evidence(k EvidenceKey) *Evidence { return get[Evidence](r, k.key()) }

// PutEvidence stores a receipt, and charges its account.
func (t Tx) PutEvidence(k EvidenceKey, evidence *Evidence) {
	t.recharge(&evidence.Charge, int64(leastIDCharge+len(k)+len(evidence.Data)))
	put(t, k.key(), evidence)
}

// DeleteEvidence removes a receipt, and gives back its charge.
func (t Tx) DeleteEvidence(k EvidenceKey) {
	if evidence := t.Evidence(k); evidence != nil {
		t.recharge(&evidence.Charge, 0)
	}
	t.tx.Delete(k.key())
}

// AllEvidence yields the receipts of one message, of one sender's if of has no id, or of everyone's if it
// is empty. The names that it yields are for after.
func (r Reader) AllEvidence(of Ref, after string) iter.Seq2[string, *Evidence] {
	prefix := tableEvidence.key()
	if of.From != "" {
		if prefix = prefix.name(of.From); of.ID != "" {
			prefix = prefix.name(of.ID)
		}
	}
	return named[string, Evidence](r, prefix, after)
}
