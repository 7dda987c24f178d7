package engine

import (
	"sync/atomic"

	"github.com/relay/relay/internal/store"
)

// A peer's queue is one line, so on a slow link a backlog would hold up all that comes after it. The stream
// therefore parks what a flow has beyond its turn while another flow waits behind. Those messages are waiters,
// like the ones without room, and go back to the queue's end a turn at a time. A mistake here costs only time.

const (
	// turnsPerSender is how many turns all the flows of one sender get in a round.
	turnsPerSender = 2
	// turnsInQueue is how many of a flow's turns may stand ahead of another flow. The queue holds
	// two rounds of woken waiters, which should not be parked again.
	turnsInQueue = 2
)

// turns is the state of one peer's queue.
type turns struct {
	// size is the bytes in a turn. It is zero while the link is fast.
	size atomic.Int64
	// mixedUntil is the number from which the queue holds one flow alone, or zero if that is not known.
	mixedUntil atomic.Uint64

	// last is the flow at the queue's tail, and released what has left the lanes in this round. They belong to the writer.
	last     flowKey
	released round

	// passed is what the stream has let pass in the round that ends at the number passedUntil. They belong to the stream.
	passed      round
	passedUntil uint64
}

// A round has the bytes of each flow and, without a recipient, of each sender.
type round map[flowKey]int64

// take counts a record, unless its flow or its sender has had its turn.
func (r *round) take(record *store.Record, turn int64) bool {
	if *r == nil {
		*r = round{}
	}
	bytes := *r
	flow, sender := flowKey{record.Envelope.From, record.Envelope.To}, flowKey{from: record.Envelope.From}
	if bytes[flow] >= turn || bytes[sender] >= turn*turnsPerSender {
		return false
	}
	bytes[flow] += record.Charge()
	bytes[sender] += record.Charge()
	return true
}

func (p *peerRoom) TakeTurns(bytes int64) { p.turns.size.Store(bytes) }

// noteFlow is told of each record that joins a queue.
func (c *change) noteFlow(place store.Place, record *store.Record) {
	if !place.Queue().LeadsToPeer() {
		return
	}
	c.SetCount(store.QueuedForPeer, 1)
	room, flow := c.engine.roomOf(place.Queue()), flowKey{record.Envelope.From, record.Envelope.To}
	if room != nil && room.turns.last != flow {
		room.turns.last = flow
		room.turns.mixedUntil.Store(place.Number)
	}
}

// givesWay decides on a record that could otherwise be offered.
func (s *stream) givesWay(e entry, tail uint64) bool {
	t := &s.room.turns
	size := t.size.Load()
	if size == 0 {
		return false
	}
	// What was queued before the start may be of any flow.
	t.mixedUntil.CompareAndSwap(0, tail)
	mixedUntil := t.mixedUntil.Load()
	if e.number >= mixedUntil || s.engine.sidings.has(e.Lane()) {
		return false
	}
	if e.number >= t.passedUntil {
		t.passed, t.passedUntil = nil, mixedUntil
	}
	return !t.passed.take(e.Record, size*turnsInQueue)
}

// waitsForTurn decides on a parked record that could otherwise go back to the queue.
func (p *peerRoom) waitsForTurn(record *store.Record) bool {
	size := p.turns.size.Load()
	return size > 0 && !p.link.engine.sidings.has(record.Lane()) && !p.turns.released.take(record, size)
}

// has reports whether a lane has a message on a siding, which gives it its turns.
func (all *sidings) has(lane store.Lane) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byLane[lane] != nil
}
