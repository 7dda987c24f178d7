package engine

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// Bounds on one take.
const (
	maxTakeBytes    = 8 << 20
	maxTakeDiverted = 256
	maxTakeScans    = 8
	// failurePatience is how long conversions that fail may hold up the messages behind them.
	failurePatience = 100 * time.Millisecond
)

// A lender is the engine's half of the lease contract. It lends a flow's messages, oldest first,
// and a group to one borrower at a time.
type lender struct {
	engine  *Engine
	queue   store.Queue
	changed wake.Signal

	gate  wake.Lock
	flows *flows
}

func newLender(e *Engine, queue store.Queue) *lender {
	kind, _ := splitQueue(queue)
	return &lender{engine: e, queue: queue, gate: wake.NewLock(), flows: newFlows(queue, kind != Mailbox, &e.inWindows)}
}

// A loan is what one take got. Each parcel must come back through retire or takeBack.
type loan struct {
	parcels, diverted []*parcel
	// more says that the take stopped reading before the queue's end.
	more bool
}

func (l *loan) isEmpty() bool { return len(l.parcels)+len(l.diverted) == 0 }

// take lends up to count messages, from the flows that are first in line. It stops once they take so many bytes.
func (l *lender) take(count, bytes int) (loan, error) {
	l.gate.Lock()
	defer l.gate.Unlock()
	if !l.flows.divided {
		return l.borrow(func(t *taking) { t.takeUpTo(l.flows.whole(), count, bytes, false) })
	}
	l.flows.closeEmpty(func(*window) bool { return false })
	return l.borrow(func(t *taking) {
		undiscovered := t.discover()
		for _, w := range t.takeInTurn(count, bytes) {
			l.flows.served(w)
		}
		t.more = t.more || undiscovered
	})
}

// borrow has pick take messages within one view. The caller holds the gate.
func (l *lender) borrow(pick func(*taking)) (loan, error) {
	if l.engine.links.isFrozen(l.queue) {
		return loan{}, nil
	}
	t := taking{flows: l.flows, diverting: map[*lane]bool{}}
	err := l.engine.view(func(r store.Reader) {
		t.inspector, t.records, t.tail = l.engine.inspector(r, l.queue), r.Pick(l.queue), r.Count(l.queue.Tail())
		pick(&t)
	})
	t.closeLanes()
	if err != nil {
		for _, p := range append(t.parcels, t.diverted...) {
			p.lane.window.takeBack(p)
		}
		return loan{}, err
	}
	return t.loan, nil
}

// takeConverted takes messages, and parks or fails those that may not go.
func (l *lender) takeConverted(ctx context.Context, count, bytes int) (loan, error) {
	taken, err := l.take(count, bytes)
	if err != nil {
		return taken, err
	}
	var converted, returned, refused []*parcel
	var failed []*lane
	var last *parcel
	var wasted time.Duration
	size, began := 0, time.Now()
	for _, p := range taken.parcels {
		// A few bytes of gzip can take seconds, and a reader that gives up waiting would never get anything.
		if size >= bytes || time.Since(began) > pullPatience || wasted > failurePatience || slices.Contains(failed, p.lane) {
			returned = append(returned, p)
			continue
		}
		last = p
		spent := time.Since(began)
		// This outlasts the request, or a message that takes longer than its reader waits would never fail or be lent.
		if p.why, err = l.engine.convert(l.engine.life, p); err != nil {
			l.giveBack(slices.Concat(taken.parcels, taken.diverted))
			return loan{}, err
		}
		if p.why != nil {
			refused, failed = append(refused, p), append(failed, p.lane)
			wasted += time.Since(began) - spent
		} else {
			converted, size = append(converted, p), size+p.inMemory()
		}
	}
	if len(returned) > 0 && last != nil {
		// The flows behind it have had nothing of their turn, so they go before it next time.
		l.with(func() { l.flows.served(last.lane.window) })
	}
	taken.diverted = append(taken.diverted, refused...)
	if err = l.divert(ctx, taken.diverted); err != nil {
		returned, converted = append(returned, converted...), nil
	}
	if len(returned) > 0 {
		l.giveBack(returned)
	}
	taken.parcels = converted
	return taken, err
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
			p.lane.window.takeBack(p)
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
			p.lane.window.retire(p)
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
			_, lent := l.flows.lent[number]
			return lent
		})
	})
}

// lentCount implements consumer.
func (l *lender) lentCount() int {
	l.gate.Lock()
	defer l.gate.Unlock()
	return len(l.flows.lent)
}
