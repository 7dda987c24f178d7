package engine

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/relay/relay/internal/store"
)

// A taking is one take under way.
type taking struct {
	*inspector
	loan
	flows   *flows
	records *store.Picker
	tail    uint64
	// most is how many messages it may lend.
	most, scans, bytes int
	// diverting tells, for each lane that was opened, which of the two it is doing. It does not do
	// both in one take, because diverting changes what the next message may do.
	diverting map[*lane]bool
}

// discover reads on towards the queue's end, to find the flows that wait there. It reports whether more is left.
func (t *taking) discover() bool {
	for scans := 0; scans < maxTakeScans && t.flows.canDiscover(t.tail); scans++ {
		t.flows.readAfter(t.reader, t.flows.scanned, t.tail)
	}
	return t.flows.canDiscover(t.tail)
}

// takeUpTo takes messages from one window. With useBench it falls back on the lanes that were tried before.
func (t *taking) takeUpTo(w *window, count, bytes int, useBench bool) {
	t.most = count
	for !t.hasEnough(bytes) && t.fill(w, useBench) {
		t.takeFirst(w)
	}
}

// takeInTurn takes from one window after another until it has enough, and returns those that have had their turn.
func (t *taking) takeInTurn(count, bytes int) (served []*window) {
	t.most = count
	for _, w := range t.flows.turns {
		before := len(t.parcels) + len(t.diverted)
		t.takeUpTo(w, t.most, bytes, false)
		if t.more || len(t.parcels)+len(t.diverted) > before {
			served = append(served, w)
		}
		if t.more || t.hasEnough(bytes) {
			break
		}
	}
	return served
}

func (t *taking) hasEnough(bytes int) bool {
	return len(t.parcels) >= t.most || len(t.diverted) >= maxTakeDiverted || t.bytes >= bytes
}

// promoteNewest reads as far ahead as the window allows, and puts the lane that is last in line first.
func (t *taking) promoteNewest(w *window) {
	for scans := 0; scans < maxTakeScans && w.canReadAhead(t.tail); scans++ {
		t.flows.readAfter(t.reader, w.scanned, t.tail)
	}
	if len(w.ready) > 0 {
		newest := slices.MaxFunc(w.ready, func(a, b *lane) int { return cmp.Compare(a.rank, b.rank) })
		newest.rank = 0
		heap.Fix(&w.ready, newest.index)
	}
}

// fill reads until the first ready lane has a number, and reports whether one has.
func (t *taking) fill(w *window, useBench bool) bool {
	for {
		idle := len(w.ready) == 0
		ahead := (idle || w.ready[0].rank > w.scanned) && w.canReadAhead(t.tail)
		switch {
		case ahead && t.scans < maxTakeScans:
			t.scans++
			t.flows.readAfter(t.reader, w.scanned, t.tail)
		case idle && useBench && !ahead && len(w.bench) > 0:
			w.unbench(1)
		case idle:
			t.more = ahead
			return false
		case len(w.ready[0].numbers) > 0:
			return true
		case w.ready[0].resume != 0 && t.scans >= maxTakeScans:
			t.more = true
			return false
		default:
			first := w.ready[0]
			if first.resume != 0 {
				t.scans++
				w.catchUp(t.reader, first.resume)
			}
			heap.Remove(&w.ready, first.index)
			w.offer(first)
		}
	}
}

func (t *taking) takeFirst(w *window) {
	l := w.ready[0]
	number := l.numbers[0]
	record := t.records.Record(number)
	if record == nil {
		// It has expired since it was read.
		heap.Pop(&w.ready)
		w.shift(l)
		w.offer(l)
		return
	}
	p := t.inspect(entry{number, record}, unsent)
	if record.LeaseLimit > 0 && !p.diverted {
		t.most = min(t.most, record.LeaseLimit)
		if len(t.parcels) >= t.most {
			return
		}
	}
	heap.Pop(&w.ready)
	if diverting, opened := t.diverting[l]; opened && diverting != p.diverted {
		l.open = false
		return
	}
	t.diverting[l], l.open = p.diverted, true
	w.shift(l)
	w.lend(p, l)
	w.offer(l)
	t.bytes += len(record.Data) + int(envelopeMemory(&record.Envelope))
	if p.diverted {
		t.diverted = append(t.diverted, p)
	} else {
		t.parcels = append(t.parcels, p)
	}
}

// closeLanes keeps the lanes that this take has opened from any other, until their messages come back.
func (t *taking) closeLanes() {
	for opened, diverting := range t.diverting {
		if opened.index >= 0 {
			heap.Remove(&opened.window.ready, opened.index)
		}
		opened.open, opened.floor = false, 0
		// Parking a long line must not keep the other groups waiting.
		if diverting {
			opened.floor = opened.window.scanned + 1
		}
	}
}
