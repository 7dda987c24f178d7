package journal

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"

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
	r := &request{update: update, done: make(chan struct{})}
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

// write merges all waiting requests into one batch and syncs once. Any fault ends it for good:
// after a failed sync nobody knows what is on the disk.
func (j *Journal) write() {
	tx := &Tx{Reader: Reader{journal: j, counters: &counters{cached: map[string]*counter{}}}}
	defer func() {
		if cause := recover(); cause != nil {
			j.fail(fmt.Errorf("%v\n%s", cause, debug.Stack()))
		}
		tx.close()
		close(j.written)
	}()
	var merged []*request
	for {
		select {
		case <-j.stopping:
			return
		case <-j.failed:
			return
		case first := <-j.requests:
			var err error
			if merged, err = j.merge(tx, first, merged[:0]); err == nil {
				err = j.commit(tx, merged)
			}
			if err != nil {
				j.fail(err)
				return
			}
			clear(merged)
		}
	}
}

func (j *Journal) merge(tx *Tx, r *request, merged []*request) (_ []*request, fault error) {
	tx.begin()
	for {
		if r.claimed.CompareAndSwap(false, true) {
			merged = append(merged, r)
			if r.refusal, fault = tx.apply(r.update); fault != nil {
				return nil, fault
			}
		}
		if tx.batch.Len() >= fullBatchBytes || len(merged) >= fullBatchRequests {
			return merged, nil
		}
		select {
		case r = <-j.requests:
		default:
			return merged, j.Err()
		}
	}
}

func (j *Journal) commit(tx *Tx, merged []*request) error {
	tx.close()
	if err := tx.counters.writeTo(tx.batch); err != nil {
		return err
	}
	// With nothing to write there is nothing to wait for: all that was read is already synced.
	if size := tx.batch.Len(); !tx.batch.Empty() {
		if err := tx.batch.Commit(pebble.Sync); err != nil {
			return err
		}
		j.space.headroom.Add(-int64(size))
		j.witness.commits.Add(1)
		defer j.mark.advance(j.db).release()
	}
	for _, f := range tx.synced {
		f()
	}
	for _, r := range merged {
		close(r.done)
	}
	clear(tx.synced)
	tx.synced = tx.synced[:0]
	tx.end()
	return nil
}
