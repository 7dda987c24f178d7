package ordering

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// heldQueue is one group in a queue, kept as Hold's documentation says.
type heldQueue struct {
	hold          Hold
	newest        uint64
	queue, parked []uint64
	dead          map[uint64]bool
	// owed is the model: all that is neither delivered nor discarded, in order.
	owed []uint64
}

func (q *heldQueue) park(position uint64) {
	q.hold.Park(position)
	q.parked = append(q.parked, position)
	slices.Sort(q.parked)
}

func (q *heldQueue) release(most int) {
	count := 0
	for q.hold.MayRelease() && count < min(most, len(q.parked)) && !q.dead[q.parked[count]] {
		count++
	}
	if count > 0 {
		q.hold.Release(slices.Clone(q.parked[:count]), q.newest)
		q.queue, q.parked = append(q.queue, q.parked[:count]...), q.parked[count:]
	}
	if q.hold.Over() {
		q.hold = Hold{}
	}
}

func (q *heldQueue) send() {
	q.newest++
	if q.owed = append(q.owed, q.newest); q.hold.Parked > 0 {
		q.park(q.newest)
	} else {
		q.queue = append(q.queue, q.newest)
	}
}

func (q *heldQueue) consume(t rapid.TB, fails bool) {
	position := q.queue[0]
	q.queue = q.queue[1:]
	switch {
	case !q.hold.Passes(position):
		q.park(position)
	case position != q.owed[0]:
		t.Fatalf("%d passed ahead of %d", position, q.owed[0])
	case fails:
		q.dead[position] = true
		q.park(position)
	default:
		q.owed = q.owed[1:]
		q.hold.Leave(position)
	}
}

func without(positions []uint64, position uint64) []uint64 {
	return slices.DeleteFunc(positions, func(p uint64) bool { return p == position })
}

func TestHeldGroupIsDeliveredWholeAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := &heldQueue{dead: map[uint64]bool{}}
		pick := func(t *rapid.T, from []uint64) uint64 {
			if len(from) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(from).Draw(t, "position")
		}
		consume := func(t *rapid.T) {
			pick(t, q.queue)
			q.consume(t, rapid.IntRange(0, 4).Draw(t, "fails") == 3)
		}
		t.Repeat(map[string]func(*rapid.T){
			"send":    func(*rapid.T) { q.send(); q.send() },
			"consume": consume, "consume more": consume,
			"expire": func(t *rapid.T) {
				position := pick(t, q.queue)
				q.queue, q.dead[position] = without(q.queue, position), true
				q.park(position)
			},
			"retry": func(t *rapid.T) { delete(q.dead, pick(t, q.parked)) },
			"discard": func(t *rapid.T) {
				position := pick(t, q.parked)
				q.parked, q.owed = without(q.parked, position), without(q.owed, position)
				q.hold.Drop()
			},
			"": func(t *rapid.T) { q.release(rapid.IntRange(1, 4).Draw(t, "most")) },
		})
		clear(q.dead)
		for steps := 0; len(q.owed) > 0; steps++ {
			if q.release(4); len(q.queue) == 0 || steps > 10_000 {
				t.Fatalf("%v never drains: %+v", q.owed, q)
			}
			q.consume(t, false)
		}
		if !q.hold.Over() {
			t.Fatalf("the hold outlived its messages: %+v", q.hold)
		}
	})
}

func TestHoldEndsUnderSteadyTraffic(t *testing.T) {
	q := &heldQueue{dead: map[uint64]bool{}}
	for range 3 {
		q.send()
	}
	q.consume(t, true)
	clear(q.dead)
	for range 50 {
		q.send()
		q.release(100)
		q.consume(t, false)
	}
	if !q.hold.Over() {
		t.Errorf("still held: %+v", q.hold)
	}
}
