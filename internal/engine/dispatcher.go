package engine

import (
	"context"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// A dispatcher feeds a courier from its link's queue, and gives the flows in it their turns.
// The lender's gate guards its fields.
type dispatcher struct {
	*lender
	control *control
	courier link.Courier
	breaker breaker
	// running counts the turns under way, of which there may be concurrency.
	running, concurrency int
}

// A turn is what one flow was given to do.
type turn struct {
	loan
	purpose purpose
}

// next waits for something to do. It reports false once ctx has ended.
func (d *dispatcher) next(ctx context.Context) (turn, bool) {
	for ctx.Err() == nil {
		changed := d.changed.Wait()
		found, wait, err := d.choose()
		if err != nil {
			d.engine.warn(ctx, err, "reading a queue")
			wait, changed = time.Second, nil
		} else if !found.isEmpty() {
			return found, true
		}
		if wait > 0 {
			wake.Sleep(ctx, wait, changed)
		}
	}
	return turn{}, false
}

// choose takes from the first flow in line that may have a call. If none has anything, it says when to look again.
func (d *dispatcher) choose() (found turn, wait time.Duration, err error) {
	d.gate.Lock()
	defer d.gate.Unlock()
	now := time.Now()
	d.breaker.heedOperator(now, d.control.resumptions())
	if d.running == d.concurrency || d.control.paused() || d.engine.journal.Err() != nil {
		return found, time.Hour, nil
	}
	// A flow whose messages have all failed lately is remembered, since they will come back.
	d.flows.closeEmpty(func(w *window) bool { return store.At(now).Sub(w.health.failedAt) < proofLifetime })
	wait = time.Hour
	_, err = d.borrow(func(t *taking) {
		if t.discover() {
			wait = 0
		}
		for _, w := range d.flows.turns {
			why, until := d.breaker.permit(w, now)
			if until > 0 || !d.hasSlotFor(w) {
				wait = min(wait, positive(until))
				continue
			}
			if why == probe && d.breaker.wantsNewest(w) {
				t.promoteNewest(w)
			}
			t.takeUpTo(w, 1, maxTakeBytes, why == probe)
			if t.more || !t.isEmpty() {
				found, wait = turn{t.loan, why}, 0
				d.flows.served(w)
				return
			}
		}
	})
	if err != nil || found.isEmpty() {
		return turn{}, wait, err
	}
	d.running++
	for _, p := range found.parcels {
		d.breaker.begin(p.lane.window, found.purpose, now)
	}
	return found, 0, nil
}

// positive turns no wait at all into one that only a change ends.
func positive(wait time.Duration) time.Duration {
	if wait == 0 {
		return time.Hour
	}
	return wait
}

// hasSlotFor keeps some calls of a shared link for the flows that have none under way. Otherwise one
// flow whose calls all hang would make every other wait for their time-out.
func (d *dispatcher) hasSlotFor(w *window) bool {
	const keepFrom, keptShare = 4, 8
	shared := d.flows.mixed || !d.engine.rules().open
	if w.out == 0 || !shared || d.concurrency < keepFrom {
		return true
	}
	return d.concurrency-d.running > max(d.concurrency/keptShare, 1)
}
