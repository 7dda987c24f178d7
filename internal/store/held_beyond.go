package store

import "iter"

// heldBeyond begins the counters, one for each recipient, of a queue's identities with HoldsBeyond.
// They only spare a search, so one that is too high does no harm.
func (q Queue) heldBeyond() Counter { return Counter("beyond/" + q + "\x00") }

// SetHoldsBeyond changes the identity of a message in a peer's queue. The caller stores it.
func (t Tx) SetHoldsBeyond(identity *Identity, holds bool) {
	if identity.HoldsBeyond == holds {
		return
	}
	identity.HoldsBeyond = holds
	counter := identity.Place.Queue().heldBeyond() + Counter(identity.To)
	if holds {
		t.Add(counter, 1)
	} else if t.Count(counter) > 0 {
		t.Add(counter, -1)
	}
}

// HeldBeyond yields the recipients that may have a group held by a dead letter beyond a peer's queue.
func (r Reader) HeldBeyond(queue Queue) iter.Seq[string] { return r.countersUnder(queue.heldBeyond()) }
