package engine

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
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
	// Each turn takes one of slots, which other links may share.
	slots wake.Lock
	// running counts this link's turns under way, and concurrency the slots.
	running, concurrency int
	// payloads is the memory that their calls have or wait for.
	payloads int64
	// subscriber is whom the calls of a subscription's link count against, once it has made one.
	subscriber string
}

// A turn is what one flow was given to do.
type turn struct {
	loan
	purpose purpose
	// payloads is its part of the dispatcher's count of that name.
	payloads int64
	room     *memory.Claim
}

// next waits for something to do. It reports false once ctx has ended.
func (d *dispatcher) next(ctx context.Context) (turn, bool) {
	// The slot comes before the message, so that one which waits can still expire, be paused or take another route.
	for ctx.Err() == nil && d.slots.Acquire(ctx) == nil {
		changed := d.changed.Wait()
		found, wait, err := d.choose()
		if err != nil {
			d.engine.warn(ctx, err, "reading a queue")
			wait, changed = time.Second, nil
		} else if !found.isEmpty() {
			return found, true
		}
		d.slots.Unlock()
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
	d.breaker.heedOperator(now, d.control.resumptions(), d.flows.turns)
	if d.control.paused() || d.engine.journal.Err() != nil {
		return found, time.Hour, nil
	}
	room, ok := d.roomForCall()
	if !ok {
		return found, time.Hour, nil
	}
	// A flow whose messages have all failed lately is remembered, since they will come back, unless that keeps new flows out.
	// So is one that was told to wait.
	hasRoom := d.flows.room() > 0
	d.flows.closeEmpty(func(w *window) bool {
		return hasRoom && store.At(now).Sub(w.health.failedAt) < proofLifetime || now.Before(w.denial.notBefore) || now.Before(w.notBefore)
	})
	gone := d.control.state().Gone
	wait = time.Hour
	_, err = d.borrow(func(t *taking) {
		if t.discover() {
			wait = 0
		} else if d.flows.scanned < t.tail {
			wait = flowRecheck
		}
		for _, w := range d.breaker.inTurn(d.flows.turns) {
			why, until := d.breaker.permit(w, now)
			if until > 0 || !d.hasSlotFor(w) || slices.Contains(gone, w.flow()) {
				wait = min(wait, positive(until))
				continue
			}
			if why == probe && d.breaker.wantsNewest(w) {
				t.promoteNewest(w)
			}
			t.takeUpTo(w, 1, maxTakeBytes, why == probe || w.isDenied())
			if t.more || !t.isEmpty() {
				found, wait = turn{loan: t.loan, purpose: why}, 0
				d.flows.served(w)
				return
			}
		}
	})
	if err != nil || found.isEmpty() {
		room.Release()
		return turn{}, wait, err
	}
	found.room = room
	d.running++
	for _, p := range found.parcels {
		d.breaker.begin(p.lane.window, found.purpose, now)
		found.payloads += d.engine.rules().callMemory(p.Record)
		if p.Copy != nil {
			d.subscriber = d.engine.rules().callHolder(d.queue, p.Record)
		}
	}
	d.payloads += found.payloads
	return found, 0, nil
}

// end makes room for another turn.
func (d *dispatcher) end(t turn) {
	t.room.Release()
	d.with(func() {
		d.running--
		d.payloads -= t.payloads
		d.slots.Unlock()
	})
}

// positive turns no wait at all into one that only a change ends.
func positive(wait time.Duration) time.Duration {
	if wait == 0 {
		return time.Hour
	}
	return wait
}

// hasSlotFor keeps some of a shared link's calls, and of its memory, for the flows that have no call under
// way, and half of that for the senders that have none. Otherwise one whose calls all hang would make
// every other wait for their time-out.
func (d *dispatcher) hasSlotFor(w *window) bool {
	const keepFrom, keptShare = 4, 8
	shared := d.flows.mixed || !d.engine.rules().open
	if w.sender.out == 0 || !shared || d.concurrency < keepFrom {
		return true
	}
	keptCalls := max(d.concurrency/keptShare, min(d.concurrency/keepFrom, 2))
	keptMemory := int64(memory.Share / keptShare)
	if w.out == 0 {
		keptCalls, keptMemory = max(keptCalls/2, 1), keptMemory/2
	}
	// The slot that this turn would use is taken already.
	free := d.concurrency - len(d.slots) + 1
	return free > keptCalls && memory.Share-d.payloads >= keptMemory+MessageMemory
}
