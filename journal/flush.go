package journal

import (
	"context"
	"time"
)

// trimFlushInterval is how soon an idle node gets back the space of the ranges that it has deleted.
const trimFlushInterval = 30 * time.Second

// flush moves what the log holds into tables. It begins on the writer, when no sync is under way and
// none has failed: Pebble ends the process if it is told to close a log whose sync failed.
func (j *Journal) flush(ctx context.Context) error {
	var flushed <-chan struct{}
	err := j.submit(ctx, &request{afterSync: true, update: func(*Tx) (err error) {
		flushed, err = j.db.AsyncFlush()
		return err
	}})
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-j.failed:
		return j.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// flushTrims stands in for Pebble's FlushDelayDeleteRange, which flushes from a goroutine of its own.
func (j *Journal) flushTrims(ctx context.Context) {
	every(ctx, trimFlushInterval, func() {
		if j.trimmed.Swap(false) {
			_ = j.flush(ctx) // only a journal that has failed or is closing refuses
		}
	})
}
