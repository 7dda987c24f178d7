package salvage

import "github.com/relay/relay/internal/store"

// walkUncopied counts what subscriptions have yet to judge, and deletes what none of them will.
// A message that is missing from a subscription's arrears is counted as missed when the node comes to it.
func (m *mender) walkUncopied() func(store.Tx) bool {
	var after store.Uncopied
	var wanted map[string][]store.Span
	return func(tx store.Tx) bool {
		if wanted == nil {
			wanted = m.countArrears(tx)
		}
		seen := 0
		for place, record := range tx.AllUncopied(after) {
			m.checkUncopied(tx, place, record, wanted[place.To])
			after = place
			seen++
			if seen == step {
				return true
			}
		}
		return false
	}
}

// countArrears returns, by recipient, the parts of its line that subscriptions have yet to judge.
func (m *mender) countArrears(tx store.Tx) map[string][]store.Span {
	known := map[uint64]bool{}
	for _, s := range tx.Subscriptions("") {
		known[s.Number] = true
	}
	wanted := map[string][]store.Span{}
	for arrear := range tx.AllArrears() {
		if !known[arrear.Subscription] {
			m.find(Unreadable, "a subscription to %q, which had yet to judge %d message(s)", arrear.To, arrear.Left())
			arrear.First = arrear.Last + 1
			tx.PutArrear(arrear)
			continue
		}
		wanted[arrear.To] = append(wanted[arrear.To], store.Span{First: arrear.First, Last: arrear.Last})
		m.counts[store.Unjudged(arrear.Subscription)] += arrear.Left()
		m.counts[store.UnjudgedBytes(arrear.Subscription)] += uint64(arrear.Bytes)
		m.counts[store.LastArrearNumber(arrear.Subscription)] = arrear.Number
		tail := store.UncopiedTail(arrear.To)
		m.counts[tail] = max(m.counts[tail], tx.Count(tail), arrear.Last)
	}
	return wanted
}

func (m *mender) checkUncopied(tx store.Tx, place store.Uncopied, record *store.Record, wanted []store.Span) {
	var readers uint64
	for _, span := range wanted {
		if span.Holds(place.Number) {
			readers++
		}
	}
	if readers < tx.Count(place.Readers()) {
		m.findIn(Unreadable, record.Ref(), place.To, "a subscription that had yet to judge it gets no copy")
	}
	m.mendCounter(tx, place.Readers(), readers)
	if readers == 0 {
		tx.DeleteUncopied(place)
		return
	}
	if record.File != "" {
		m.counts[store.FileReferences(record.File)]++
	}
	if record.Shared != 0 {
		m.countShared(record.Shared)
	}
}
