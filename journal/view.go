package journal

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// View calls read on the journal as it was after one sync, no earlier than the last Update that
// has returned. It never waits for the writer. A long read keeps deleted data on disk, so keep it short.
func (j *Journal) View(read func(*Reader) error) error {
	if err := j.Err(); err != nil {
		return err
	}
	state := j.mark.acquire()
	if state == nil {
		return ErrClosed
	}
	defer state.release()
	r := Reader{journal: j, source: state.snapshot}
	defer r.close()
	return r.run(func() error { return read(&r) })
}

// durableMark is the point up to which the journal is synced. Pebble shows a write before it is
// synced, so readers get a snapshot that the writer took after a write, and gave out after its sync.
type durableMark struct {
	mu      sync.Mutex
	current *durableState
	live    sync.WaitGroup
	// replaced holds the states that are no longer current, until their last holder lets go.
	replaced map[*durableState]struct{}
}

type durableState struct {
	snapshot *pebble.Snapshot
	holders  atomic.Int32
	mark     *durableMark
}

// capture returns the state that all writes so far lead to, for swap once they are synced.
func (m *durableMark) capture(db *pebble.DB) *durableState {
	next := &durableState{snapshot: db.NewSnapshot(), mark: m}
	next.holders.Store(1)
	m.live.Add(1)
	return next
}

// swap returns the previous state, if any, for the caller to release.
func (m *durableMark) swap(next *durableState) (previous *durableState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous, m.current = m.current, next
	if m.replaced == nil {
		m.replaced = map[*durableState]struct{}{}
	}
	if previous != nil {
		m.replaced[previous] = struct{}{}
	}
	return previous
}

func (m *durableMark) acquire() *durableState {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil {
		m.current.holders.Add(1)
	}
	return m.current
}

// awaitEarlierViews waits a moment for the views that began before the last sync, and reports whether
// all have ended. Until then, Pebble keeps what they can read through any compaction.
func (m *durableMark) awaitEarlierViews(ctx context.Context) bool {
	const looks, pause = 20, 10 * time.Millisecond
	m.mu.Lock()
	earlier := slices.Collect(maps.Keys(m.replaced))
	m.mu.Unlock()
	for range looks {
		m.mu.Lock()
		earlier = slices.DeleteFunc(earlier, func(s *durableState) bool {
			_, held := m.replaced[s]
			return !held
		})
		m.mu.Unlock()
		if len(earlier) == 0 || ctx.Err() != nil {
			break
		}
		time.Sleep(pause)
	}
	return len(earlier) == 0
}

func (m *durableMark) close() {
	m.swap(nil).release()
	m.live.Wait()
}

func (s *durableState) release() {
	if s != nil && s.holders.Add(-1) == 0 {
		_ = s.snapshot.Close() // it cannot fail
		s.mark.mu.Lock()
		delete(s.mark.replaced, s)
		s.mark.mu.Unlock()
		s.mark.live.Done()
	}
}
