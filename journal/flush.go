package journal

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/relay/relay/internal/datadir"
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

// flushAndRemoveLogs also removes the logs that Pebble would keep for reuse, with the payloads still in them.
func (j *Journal) flushAndRemoveLogs(ctx context.Context) error {
	// The flush begins a new log, and puts all that the earlier ones hold into tables.
	names, err := j.disk.List(j.path(datadir.Pebble))
	if err != nil {
		return err
	}
	if err := j.flush(ctx); err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasSuffix(name, logSuffix) {
			err = errors.Join(err, removeIfThere(j.disk, j.path(datadir.Pebble, name)))
		}
	}
	return err
}

// flushTrims stands in for Pebble's FlushDelayDeleteRange, which flushes from a goroutine of its own.
func (j *Journal) flushTrims(ctx context.Context) {
	every(ctx, trimFlushInterval, func() {
		if j.trimmed.Swap(false) {
			_ = j.flush(ctx) // only a journal that has failed or is closing refuses
		}
	})
}
