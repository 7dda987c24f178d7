package salvage

import (
	"cmp"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// A settled record has a run that says so, and an entry on the shelf that will delete it. One change
// writes both, so either can make up for the other.

// orphanRetention stands in for that of a route, which a store does not know.
const orphanRetention = 24 * time.Hour

// readShelf comes before the walks of the records.
func (m *mender) readShelf(tx store.Tx) (more bool) {
	for retained := range tx.Shelved(store.RecordShelf) {
		counted := tally(m.queues, retained.Queue)
		for _, span := range retained.Spans {
			// A number that was given out again would have its new record deleted.
			counted.last = max(counted.last, span.Last)
		}
		if len(counted.shelved)+len(retained.Spans) > cap(counted.shelved) {
			joined := store.Join(counted.shelved)
			counted.shelved = slices.Grow(joined, len(joined))
		}
		counted.shelved = append(counted.shelved, retained.Spans...)
	}
	for _, counted := range m.queues {
		counted.shelved = store.Join(counted.shelved)
	}
	return false
}

func (m *mender) isShelved(place store.Place) bool {
	shelved := m.queues[place.Queue()].shelved
	i, _ := slices.BinarySearchFunc(shelved, place.Number, func(s store.Span, number uint64) int { return cmp.Compare(s.Last, number) })
	return i < len(shelved) && shelved[i].Holds(place.Number)
}

// checkSettled reports whether a queued record is settled, and sees to it that run and shelf agree.
func (m *mender) checkSettled(tx store.Tx, place store.Place, record *store.Record) bool {
	queue, now := place.Queue(), store.At(time.Now())
	counted := m.queues[queue]
	settled, shelved := tx.IsSettled(place), m.isShelved(place)
	switch {
	case settled == shelved:
		return settled
	case shelved:
		tx.PutRun(queue, store.Settled, store.Run{Span: store.Span{First: place.Number, Last: place.Number}, At: now})
	default:
		retained := &store.Retained{Queue: queue, Due: now.Add(orphanRetention)}
		retained.Add(place.Number, record)
		tx.Retain(retained)
	}
	counted.resettled++
	return true
}
