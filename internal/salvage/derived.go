package salvage

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// conclude works out again what follows from the messages.
func (m *mender) conclude(tx store.Tx) (more bool) {
	for retained := range tx.Shelved(store.RecordShelf) {
		for _, file := range retained.Files {
			m.counts[store.FileReferences(file)]++
		}
	}
	for _, fragments := range tx.AllFragments() {
		m.counts[store.FileReferences(fragments.File)]++
	}
	m.mendQueues(tx)
	m.mendSubscriptions(tx)
	m.mendParties(tx)
	for lane := range tx.Holds("") {
		tally(m.lanes, lane)
	}
	for lane := range tx.Gaps("") {
		tally(m.lanes, lane)
	}
	for lane, counted := range inOrder(m.lanes) {
		m.mendHold(tx, lane, counted)
		m.mendGroup(tx, lane, counted)
	}
	for counter := range tx.Derived() {
		m.counts[counter] += 0
	}
	m.counts[store.Positions] = max(m.position, tx.Count(store.Positions))
	m.counts[store.SharedNumbers] = max(m.lastShared, tx.Count(store.SharedNumbers))
	for counter, want := range inOrder(m.counts) {
		m.mendCounter(tx, counter, want)
	}
	if !m.Sound() {
		tx.SetCount(store.PauseLinks, 1)
	}
	return false
}

func (m *mender) mendCounter(tx store.Tx, counter store.Counter, want uint64) {
	if stored := tx.Count(counter); stored != want {
		m.find(Mended, "the counter %q was %d, not %d", counter, stored, want)
		tx.SetCount(counter, want)
	}
}

func (m *mender) mendQueues(tx store.Tx) {
	for queue := range tx.Queues() {
		tally(m.queues, queue)
	}
	for queue, counted := range inOrder(m.queues) {
		if charge := tx.QueueCharge(queue); charge.Bytes != 0 {
			m.countCharge(&charge)
		} else {
			tx.NameQueue(queue)
		}
		if counted.resettled > 0 {
			m.find(Mended, "what was kept about %d settled message(s) of %s", counted.resettled, queue)
		}
		if backlog, found := tx.Backlog(queue), counted.unsettled+counted.lost; backlog > found && backlog <= tx.Count(queue.Tail()) {
			m.find(Unreadable, "%d unsettled message(s) of %s, with their ids; their senders will find them unknown", backlog-found, queue)
		}
		tail := max(counted.last, tx.Count(queue.Tail()), tx.Count(queue.Cursor()), tx.Count(queue.HighestMark()), tx.Count(queue.LastUncounted()))
		// A far end's mark may pass any number that was offered, so no new message may get one of those.
		tail = max(tail, tx.Count(queue.Offered()), tx.Count(queue.Exposed()))
		m.counts[queue.Tail()], m.counts[queue.Departed()] = tail, tail-counted.unsettled
	}
}

func (m *mender) mendHold(tx store.Tx, lane store.Lane, counted *laneTally) {
	hold := tx.Hold(lane)
	if hold == nil {
		hold = &store.Hold{Since: store.At(time.Now())}
	}
	slices.Sort(counted.out)
	if hold.Parked != counted.parked || len(hold.Out) != len(counted.out) || counted.parked > 0 && counted.lowest < hold.Floor {
		// With First at 1, all of the group that is queued gets parked, and so sorted.
		hold.Parked, hold.Out, hold.First, hold.Floor, hold.Recall = counted.parked, counted.out, 1, 0, counted.lowest
		tx.PutHold(lane, hold)
		m.find(Mended, "the hold on %q", lane)
	}
	if !hold.Over() {
		m.counts[store.HeldLanes]++
		tx.PutTimer(store.Timer{Due: 1, Kind: store.RetryTimer, Subject: string(lane)})
	}
}

func (m *mender) mendGroup(tx store.Tx, lane store.Lane, counted *laneTally) {
	group := tx.Group(lane)
	if group.Waiting != counted.waiting {
		group.Waiting, group.Highest, group.GapSince = counted.waiting, max(group.Highest, counted.highestWaiting), time.Now()
		tx.PutGroup(lane, group)
		m.find(Mended, "the count of what waits in %q", lane)
	}
	if counted.waiting > 0 {
		tx.PutTimer(store.Timer{Due: 1, Kind: store.GapTimer, Subject: string(lane)})
	}
}

// inOrder makes each look at one store give the same findings in the same order.
func inOrder[K cmp.Ordered, V any](all map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(all)) {
			if !yield(key, all[key]) {
				return
			}
		}
	}
}
