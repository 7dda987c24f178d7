package journal

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"
)

// Without Options.Scrub, a deleted value stays in reused logs and in blob files for as long as chance
// has it, and nothing says in which. So an erasure rewrites the whole journal, a table at a time.

// erasureKey is there while an erasure is owed. It holds a number that tells one request from the next.
var erasureKey = []byte{identityPrefix, 'e'}

// erasureRest is how many times as long as an erasure took the next one waits, so that they take a tenth of the time at most.
const erasureRest = 9

type eraser struct {
	running atomic.Bool
	// The rest belongs to the goroutine that scrubs.
	erasedOnce bool
	notBefore  time.Time
}

// Erase has every value that was deleted up to and in this update taken out of the files, in the
// background, and after a restart if need be. It is for rare occasions, since it costs as much as copying
// the journal. With Options.Scrub it adds nothing to Shred.
func (tx *Tx) Erase() {
	if !tx.journal.options.Scrub {
		request, _ := binary.Uvarint(tx.Get(erasureKey))
		tx.check(tx.batch.Set(erasureKey, binary.AppendUvarint(nil, request+1), nil))
	}
}

// leavesNoTrace reports whether files are to be written so that what is deleted from them can be removed.
func (j *Journal) leavesNoTrace() bool { return j.options.Scrub || j.eraser.running.Load() }

func (j *Journal) eraseIfDue(ctx context.Context) error {
	var request []byte
	err := j.View(func(r *Reader) error {
		request = r.Get(erasureKey)
		return nil
	})
	// The last run may not have scrubbed, or a crash may have come between a delete and its scrubbing.
	owed := request != nil || j.options.Scrub && !j.eraser.erasedOnce
	if err != nil || !owed || time.Now().Before(j.eraser.notBefore) || !j.hasRoomToErase() || !j.mark.awaitEarlierViews(ctx) {
		return err
	}
	began := time.Now()
	finished, err := j.erase(ctx)
	j.eraser.notBefore = time.Now().Add(erasureRest * time.Since(began))
	if !finished {
		return err
	}
	j.eraser.erasedOnce = true
	return j.Update(ctx, func(tx *Tx) error {
		if request == nil || !bytes.Equal(tx.Get(erasureKey), request) {
			return nil
		}
		return tx.batch.Delete(erasureKey, nil)
	})
}

// hasRoomToErase exists because a table is removed only once its replacement is written.
func (j *Journal) hasRoomToErase() bool {
	const largestStep = 1 << 30
	return j.Headroom() >= int64(min(j.db.Metrics().DiskSpaceUsage(), largestStep))
}

// erase gives up if free space gets short.
func (j *Journal) erase(ctx context.Context) (finished bool, err error) {
	j.eraser.running.Store(true)
	defer j.eraser.running.Store(false)
	steps, err := j.erasureSteps()
	if err != nil {
		return false, err
	}
	for _, step := range steps {
		if !j.hasRoomToErase() {
			return false, nil
		}
		if err := j.compact(ctx, []span{step}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// erasureSteps cuts all keys where the tables of the lowest level end. One compaction of everything
// would need room for a second journal, and would hold up the compactions that intake depends on.
func (j *Journal) erasureSteps() (steps []span, err error) {
	levels, err := j.db.SSTables()
	if err != nil {
		return nil, err
	}
	lower := everything.lower
	for _, table := range levels[len(levels)-1] {
		upper := append(slices.Clone(table.Largest.UserKey), 0)
		if bytes.Compare(lower, upper) < 0 && bytes.Compare(upper, everything.upper) < 0 {
			steps = append(steps, span{lower, upper})
			lower = upper
		}
	}
	// What lies beyond the last table is not worth a step of its own.
	if len(steps) == 0 {
		return []span{everything}, nil
	}
	steps[len(steps)-1].upper = everything.upper
	return steps, nil
}
