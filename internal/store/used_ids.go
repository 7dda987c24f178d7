package store

import "iter"

// A UsedID is what is left of an id that went to a gateway or a webhook, once its duplicate window has ended.
type UsedID struct {
	// Use and Stamp are those of the last message that had the id.
	Use   string `cbor:"1,keyasint,omitempty"`
	Stamp uint64 `cbor:"2,keyasint,omitempty"`
	// Until is when the row may be deleted.
	Until  Time     `cbor:"3,keyasint"`
	Charge IDCharge `cbor:"4,keyasint,omitzero"`
	// Meant is set in the row of a StandIn.
	Meant Ref `cbor:"5,keyasint,omitzero"`
}

// StandIn returns the name of the row for a MessageId that does not spell its message's id. No sender's name is empty.
func StandIn(messageID string) Ref { return Ref{ID: messageID} }

// Meant returns the message that a MessageId stands in for.
func (r Reader) Meant(messageID string) (ref Ref, found bool) {
	used := get[UsedID](r, StandIn(messageID).key(tableUsedIDs))
	if used == nil {
		return ref, false
	}
	return used.Meant, true
}

// UsedID returns what is left of an id, or nil.
func (t Tx) UsedID(ref Ref) *UsedID { return probe[UsedID](t, ref.key(tableUsedIDs)) }

// PutUsedID replaces what is left of an id, and charges its account. The row lasts at least as long as the one before.
func (t Tx) PutUsedID(ref Ref, used *UsedID) {
	if old := t.UsedID(ref); old != nil {
		t.recharge(&old.Charge, 0)
		used.Until = max(used.Until, old.Until)
	}
	t.recharge(&used.Charge, int64(leastIDCharge+len(ref.From)+len(ref.ID)+len(used.Meant.From)+len(used.Meant.ID)))
	put(t, ref.key(tableUsedIDs), used)
}

// DeleteUsedID removes what is left of an id, and gives back its charge.
func (t Tx) DeleteUsedID(ref Ref) {
	if used := t.UsedID(ref); used != nil {
		t.recharge(&used.Charge, 0)
		t.tx.Delete(ref.key(tableUsedIDs))
	}
}

// UsedIDs yields the rows beyond after, each under the Text of its Ref.
func (r Reader) UsedIDs(after string) iter.Seq2[string, *UsedID] {
	return named[string, UsedID](r, tableUsedIDs.key(), after)
}
