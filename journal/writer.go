package journal

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	maxWaitingRequests = 1024
	// A batch takes no more requests once it has so many bytes or requests.
	fullBatchBytes    = 4 << 20
	fullBatchRequests = 1024
)

type request struct {
	update func(*Tx) error
	// afterSync keeps the update from running while a sync is under way.
	afterSync bool
	// claimed goes to the writer, or to a caller who gives up before the update has begun.
	claimed atomic.Bool
	refusal error
	done    chan struct{}
}

// Update calls update on the journal's one writer, and returns nil only once its writes are synced.
// Updates run one at a time, so update must not wait for anything. If it returns an error, none of
// its writes are kept. That error too is returned only after the sync, since it may rest on an
// earlier update's writes.
//
// If ctx ends first, update has not run. If the journal fails, the writes may or may not be on disk.
func (j *Journal) Update(ctx context.Context, update func(*Tx) error) error {
	return j.submit(ctx, &request{update: update})
}

func (j *Journal) submit(ctx context.Context, r *request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.done = make(chan struct{})
	queue, cancelled := j.requests, ctx.Done()
	select {
	case queue <- r:
		queue = nil
	default:
	}
	for {
		select {
		case queue <- r:
			queue = nil
		case <-r.done:
			return r.refusal
		case <-cancelled:
			if r.claimed.CompareAndSwap(false, true) {
				return ctx.Err()
			}
			cancelled = nil
		case <-j.failed:
			return j.failure
		case <-j.written:
			select {
			case <-r.done:
				return r.refusal
			case <-j.failed:
				return j.failure
			default:
				return ErrClosed
			}
		}
	}
}

// A round is the requests that share one batch and one sync.
type round struct {
	requests []*request
	onSync   []func()
	batch    *pebble.Batch
	// state shows the batch and nothing later. It is nil if the batch is empty.
	state *durableState
}

// writer merges one round while the one before it is being synced.
type writer struct {
	*Journal
	tx               *Tx
	merging, syncing round
	// synced tells how the sync under way has ended, and is nil if there is none.
	synced chan error
}

// write runs until the journal is closed. Any fault ends it for good: after a failed sync nobody
// knows what is on the disk.
func (j *Journal) write() {
	w := &writer{Journal: j, tx: &Tx{Reader: Reader{journal: j, counters: &counters{cached: map[string]*counter{}}}}}
	defer func() {
		if cause := recover(); cause != nil {
			j.fail(fmt.Errorf("%v\n%s", cause, debug.Stack()))
		}
		w.tx.close()
		w.syncing.state.release()
		close(j.written)
	}()
	if err := w.run(); err != nil {
		j.fail(err)
	}
}

func (w *writer) run() (err error) {
	for err == nil {
		requests, stopping := w.requests, w.stopping
		if w.isFull() {
			requests = nil
		}
		merged := len(w.merging.requests) > 0
		if merged && w.synced == nil && len(requests) == 0 {
			err = w.commit()
			continue
		}
		if merged || w.synced != nil {
			stopping = nil
		}
		select {
		case <-stopping:
			return nil
		case <-w.failed:
			return nil
		case r := <-requests:
			err = w.merge(r)
		case err = <-w.synced:
			if w.synced = nil; err == nil {
				w.answer()
			}
		}
	}
	return err
}

func (w *writer) isFull() bool {
	merged := len(w.merging.requests)
	return merged >= fullBatchRequests || merged > 0 && w.tx.batch.Len() >= fullBatchBytes
}

func (w *writer) merge(r *request) (fault error) {
	if !r.claimed.CompareAndSwap(false, true) {
		return nil
	}
	if r.afterSync && w.synced != nil {
		if fault, w.synced = <-w.synced, nil; fault != nil {
			return fault
		}
		w.answer()
	}
	if len(w.merging.requests) == 0 {
		w.tx.begin()
	}
	w.merging.requests = append(w.merging.requests, r)
	r.refusal, fault = w.tx.apply(r.update)
	return fault
}

// commit begins the sync of what was merged. No other is under way.
func (w *writer) commit() error {
	tx, batch := w.tx, w.tx.batch
	tx.close()
	if err := errors.Join(w.Err(), tx.counters.writeTo(batch)); err != nil {
		return err
	}
	w.merging, w.syncing = w.syncing, w.merging
	w.syncing.batch, w.syncing.onSync, tx.synced = batch, tx.synced, w.merging.onSync
	// With nothing to write there is nothing to wait for: all that was read is already synced.
	if batch.Empty() {
		w.answer()
		return nil
	}
	point, err := w.witness.stamp(batch)
	if err != nil {
		return err
	}
	tx.lastSize = batch.Len()
	w.space.headroom.Add(-int64(batch.Len()))
	began := time.Now()
	w.syncBegan.Store(&began)
	if err := w.db.ApplyNoSyncWait(batch, pebble.Sync); err != nil {
		return err
	}
	w.syncing.state, w.synced = w.mark.capture(w.db), make(chan error, 1)
	synced := w.synced
	w.background.Go(func() {
		err := batch.SyncWait()
		w.syncBegan.Store(nil)
		if w.options.Synced != nil {
			w.options.Synced(time.Since(began))
		}
		if err == nil {
			w.tellWitness(point)
		}
		synced <- err
	})
	return nil
}

// answer shows a round that is synced, and lets its callers go.
func (w *writer) answer() {
	r := &w.syncing
	if r.state != nil {
		defer w.mark.swap(r.state).release()
		r.state = nil
	}
	for _, f := range r.onSync {
		f()
	}
	for _, request := range r.requests {
		close(request.done)
	}
	_ = r.batch.Close() // it cannot fail
	clear(r.requests)
	clear(r.onSync)
	*r = round{requests: r.requests[:0], onSync: r.onSync[:0]}
}
