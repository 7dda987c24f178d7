package store

import "slices"

// MaybeSent is the position up to which a peer may hold messages that its queue's marks do not show as
// sent, because the store may be an older copy.
func (q Queue) MaybeSent() Counter { return Counter("maybe-sent/" + q) }

// MarkAllMaybeSent records that the peers may hold every message that the store has for them.
func (t Tx) MarkAllMaybeSent() {
	for _, queue := range slices.Collect(t.Queues()) {
		if queue.LeadsToPeer() {
			t.SetCount(queue.MaybeSent(), t.Count(Positions))
		}
	}
}
