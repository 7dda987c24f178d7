package journal

import (
	"bytes"
	"context"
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

// Reclaim rewrites the files that hold what Tx.Shred has named, which otherwise happens in its own time.
func (j *Journal) Reclaim(ctx context.Context) error {
	// Holding a state keeps the journal open, but also keeps what was deleted after it.
	spans := j.shredder.take()
	state := j.mark.acquire()
	if state == nil {
		return ErrClosed
	}
	defer state.release()
	defer j.measure()
	return j.guard(0, func() (err error) {
		if len(spans) > 0 {
			err = j.flush(ctx)
		}
		for _, deleted := range spans {
			if err == nil {
				err = j.db.Compact(ctx, deleted.lower, deleted.upper, false)
			}
			if err != nil {
				j.shredder.add(deleted)
			}
		}
		return err
	})
}

func (j *Journal) scrub(ctx context.Context) {
	// A crash may have come between a delete and its scrubbing.
	j.shredder.add(everything)
	every(ctx, scrubInterval, func() {
		if err := j.Reclaim(ctx); err != nil && ctx.Err() == nil {
			j.options.Log.Warn().Err(err).Msg("deleted payloads could not be scrubbed")
		}
	})
}
