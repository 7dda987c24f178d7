package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	scrubInterval = 2 * time.Second
	// Keys that share so many bytes are taken to lie in one table, and are compacted as one span.
	tablePrefixLength = 5
	maxSpans          = 256
)

type span struct{ lower, upper []byte }

// everything is all the keys that a caller can use.
var everything = span{[]byte{firstUserKey}, bytes.Repeat([]byte{0xff}, 16)}

// shredder collects the spans in which deleted values may still lie in files.
type shredder struct {
	mu    sync.Mutex
	spans map[string]span
}

// Shred says that the keys from lower up to upper held values, now deleted, whose space or secrecy
// matters. They leave the files at the next Reclaim, which Options.Scrub calls every two seconds.
func (tx *Tx) Shred(lower, upper []byte) {
	deleted := span{bytes.Clone(lower), bytes.Clone(upper)}
	tx.OnSync(func() { tx.journal.shredder.add(deleted) })
}

func (s *shredder) add(deleted span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	table := string(deleted.lower[:min(len(deleted.lower), tablePrefixLength)])
	if _, known := s.spans[table]; !known && len(s.spans) >= maxSpans {
		table = ""
	}
	if known, ok := s.spans[table]; ok {
		if bytes.Compare(known.lower, deleted.lower) < 0 {
			deleted.lower = known.lower
		}
		if bytes.Compare(known.upper, deleted.upper) > 0 {
			deleted.upper = known.upper
		}
	}
	if s.spans == nil {
		s.spans = map[string]span{}
	}
	s.spans[table] = deleted
}

func (s *shredder) take() map[string]span {
	s.mu.Lock()
	defer s.mu.Unlock()
	spans := s.spans
	s.spans = nil
	return spans
}

var errStillRead = errors.New("what was deleted is still being read")

// Reclaim rewrites the files that hold what Tx.Shred has named, which otherwise happens in its own time.
// It fails while a long View, such as a backup, can still read what was deleted; the next call makes up for that.
func (j *Journal) Reclaim(ctx context.Context) error {
	defer j.measure()
	spans := slices.Collect(maps.Values(j.shredder.take()))
	if len(spans) == 0 {
		return j.Err()
	}
	err := errStillRead
	if j.mark.awaitEarlierViews(ctx) {
		err = j.compact(ctx, spans)
	}
	if err != nil {
		for _, deleted := range spans {
			j.shredder.add(deleted)
		}
	}
	return err
}

// compact drops what was deleted from the tables that hold some spans.
func (j *Journal) compact(ctx context.Context, spans []span) error {
	// Holding a state keeps the journal open. It also keeps what is deleted from now on, which has spans of its own.
	state := j.mark.acquire()
	if state == nil {
		return ErrClosed
	}
	defer state.release()
	if j.leavesNoTrace() {
		if err := j.touch(ctx, spans); err != nil {
			return err
		}
	}
	return j.guard(0, func() error {
		if err := j.flushAndRemoveLogs(ctx); err != nil {
			return err
		}
		for _, s := range spans {
			if err := j.db.Compact(ctx, s.lower, s.upper, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// touch makes a compaction rewrite every table of some spans. Pebble leaves a table as it is unless
// something newer overlaps it, even if it holds a value together with its deletion. Deleting range keys,
// of which the journal has none, is a write that overlaps a whole span and changes nothing.
func (j *Journal) touch(ctx context.Context, spans []span) error {
	return j.Update(ctx, func(tx *Tx) error {
		for _, s := range spans {
			tx.check(tx.batch.RangeKeyDelete(s.lower, s.upper, nil))
		}
		return nil
	})
}

func (j *Journal) scrub(ctx context.Context) {
	every(ctx, scrubInterval, func() {
		err := j.eraseIfDue(ctx)
		if j.options.Scrub {
			err = cmp.Or(err, j.Reclaim(ctx))
		}
		if err != nil && !errors.Is(err, errStillRead) && ctx.Err() == nil && j.Err() == nil {
			j.options.Log.Warn().Err(err).Msg("deleted payloads could not be scrubbed")
		}
	})
}
