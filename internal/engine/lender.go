package engine

import (
	"cmp"
	"container/heap"
	"context"
	"slices"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// Bounds on one take.
const (
	maxTakeBytes    = 8 << 20
	maxTakeDiverted = 256
	maxTakeScans    = 8
)

// A lender is the engine's half of the lease contract. It lends a queue's messages, oldest first,
// and a group to one borrower at a time.
type lender struct {
	engine  *Engine
	changed wake.Signal

	gate wake.Lock
	window
	// bench holds the lanes that were tried while the link was down, the longest waiting first.
	bench []*lane
}

func newLender(e *Engine, queue store.Queue) *lender {
	return &lender{engine: e, gate: wake.NewLock(), window: newWindow(queue)}
}

// A loan is what one take got. Each parcel must come back through retire or takeBack.
type loan struct {
	parcels, diverted []*parcel
	// more says that the take stopped reading before the queue's end.
	more bool
}

// A taking is one take under way.
type taking struct {
	*lender
	*inspector
	loan
	records      *store.Picker
	tail         uint64
	scans, bytes int
	// diverting tells, for each lane that was opened, which of the two it is doing. It does not do
	// both in one take, because diverting changes what the next message may do.
	diverting map[*lane]bool
}

// take lends up to count messages. A probe falls back on the bench.
func (l *lender) take(count int, probe bool) (loan, error) {
	l.gate.Lock()
	defer l.gate.Unlock()
	if l.engine.links.isFrozen(l.queue) {
		return loan{}, nil
	}
	t := taking{lender: l, diverting: map[*lane]bool{}}
	err := l.engine.view(func(r store.Reader) {
		t.inspector, t.records, t.tail = l.engine.inspector(r, l.queue), r.Pick(l.queue), r.Count(l.queue.Tail())
		for len(t.parcels) < count && len(t.diverted) < maxTakeDiverted && t.bytes < maxTakeBytes && t.fill(probe) {
			t.takeFrom(l.ready[0])
		}
	})
	for opened, diverting := range t.diverting {
		if opened.index >= 0 {
			heap.Remove(&l.ready, opened.index)
		}
		// Parking a long line must not keep the other groups waiting.
		if opened.open, opened.floor = false, 0; diverting {
			opened.floor = l.scanned + 1
		}
	}
	if err != nil {
		for _, p := range append(t.parcels, t.diverted...) {
			l.takeBack(p)
		}
		return loan{}, err
	}
	return t.loan, nil
}

// takeConverted takes messages, and parks or fails those that may not go.
func (l *lender) takeConverted(ctx context.Context, count int) (loan, error) {
	taken, err := l.take(count, false)
	if err != nil {
		return taken, err
	}
	var converted, returned []*parcel
	var failed []*lane
	size := 0
	for _, p := range taken.parcels {
		if size >= maxTakeBytes || slices.Contains(failed, p.lane) {
			returned = append(returned, p)
		} else if p.why = l.engine.convert(p); p.why != nil {
			taken.diverted, failed = append(taken.diverted, p), append(failed, p.lane)
		} else {
			converted, size = append(converted, p), size+p.inMemory()
		}
	}
	if err = l.divert(ctx, taken.diverted); err != nil {
		returned, converted = append(returned, converted...), nil
	}
	if len(returned) > 0 {
		l.giveBack(returned)
	}
	taken.parcels = converted
	return taken, err
}

// promoteNewest reads as far ahead as the window allows, and puts the lane that is last in line first.
func (l *lender) promoteNewest() error {
	l.gate.Lock()
	defer l.gate.Unlock()
	err := l.engine.view(func(r store.Reader) {
		tail := r.Count(l.queue.Tail())
		for scans := 0; scans < maxTakeScans && l.canReadAhead(tail); scans++ {
			l.readAhead(r, tail)
		}
	})
	if len(l.ready) > 0 {
		newest := slices.MaxFunc(l.ready, func(a, b *lane) int { return cmp.Compare(a.rank, b.rank) })
		newest.rank = 0
		heap.Fix(&l.ready, newest.index)
	}
	return err
}

func (l *lender) canReadAhead(tail uint64) bool {
	return l.scanned < tail && len(l.ready)+len(l.bench) < maxReadyLanes
}

// fill reads until the first ready lane has a number, and reports whether one has.
func (t *taking) fill(probe bool) bool {
	for {
		idle := len(t.ready) == 0
		ahead := (idle || t.ready[0].rank > t.scanned) && t.canReadAhead(t.tail)
		switch {
		case ahead && t.scans < maxTakeScans:
			t.scans++
			t.readAhead(t.reader, t.tail)
		case idle && probe && !ahead && len(t.bench) > 0:
			t.unbench(1)
		case idle:
			t.more = ahead
			return false
		case len(t.ready[0].numbers) > 0:
			return true
		case t.ready[0].resume != 0 && t.scans >= maxTakeScans:
			t.more = true
			return false
		default:
			first := t.ready[0]
			if first.resume != 0 {
				t.scans++
				t.catchUp(t.reader, first.resume)
			}
			heap.Remove(&t.ready, first.index)
			t.offer(first)
		}
	}
}

func (t *taking) takeFrom(l *lane) {
	number := l.numbers[0]
	record := t.records.Record(number)
	if record == nil {
		// It has expired since it was read.
		heap.Pop(&t.ready)
		t.shift(l)
		t.offer(l)
		return
	}
	p := t.inspect(entry{number, record}, unsent)
	heap.Pop(&t.ready)
	if diverting, opened := t.diverting[l]; opened && diverting != p.diverted {
		l.open = false
		return
	}
	t.diverting[l], l.open = p.diverted, true
	t.shift(l)
	t.lend(p, l)
	t.offer(l)
	if t.bytes += len(record.Data); p.diverted {
		t.diverted = append(t.diverted, p)
	} else {
		t.parcels = append(t.parcels, p)
	}
}

func (l *lender) unbench(count int) {
	for _, benched := range l.bench[:count] {
		benched.benched = false
		l.offer(benched)
	}
	l.bench = l.bench[count:]
}

// with changes the window, and has whoever waits look at it again.
func (l *lender) with(change func()) {
	defer l.changed.Fire()
	l.gate.Lock()
	defer l.gate.Unlock()
	change()
}

func (l *lender) giveBack(parcels []*parcel) {
	l.with(func() {
		for _, p := range parcels {
			l.takeBack(p)
		}
	})
}

// conclude makes the change that ends the parcels' time in the queue. If that fails they are given back.
func (l *lender) conclude(ctx context.Context, parcels []*parcel, decide func(*change) error) error {
	if err := l.engine.update(context.WithoutCancel(ctx), decide); err != nil {
		l.giveBack(parcels)
		return err
	}
	l.with(func() {
		for _, p := range parcels {
			p.lane.doubted = 0
			l.retire(p)
		}
	})
	return nil
}

func (l *lender) divert(ctx context.Context, parcels []*parcel) error {
	if len(parcels) == 0 {
		return nil
	}
	return l.conclude(ctx, parcels, func(c *change) error {
		c.divertAll(l.queue, parcels)
		return nil
	})
}

// exclusively implements consumer.
func (l *lender) exclusively(f func(isOut func(store.Reader, uint64) bool)) {
	l.with(func() {
		f(func(_ store.Reader, number uint64) bool {
			_, lent := l.lent[number]
			return lent
		})
	})
}

// lentCount implements consumer.
func (l *lender) lentCount() int {
	l.gate.Lock()
	defer l.gate.Unlock()
	return len(l.lent)
}
