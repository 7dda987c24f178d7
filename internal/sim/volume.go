package sim

import (
	"sync"
	"time"
)

// maxFailures ends a trouble early. Pebble repeats a failed flush without a pause, in which no simulated time passes.
const maxFailures = 100

// A volume is the health of a machine's disk, which outlasts a life.
type volume struct {
	mu      sync.Mutex
	present *trouble
}

// A trouble is a time in which syncs fail, space is short, or both.
type trouble struct {
	until time.Time
	// err is what syncs return, if not nil. once makes that a single failure, with no lack of space.
	err      error
	once     bool
	free     uint64
	failures int
	struck   func()
}

func (v *volume) trouble(t *trouble) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.present = t
}

func (v *volume) troubles(l *life) *trouble {
	if t := v.present; t != nil && time.Now().Before(t.until) && t.failures < maxFailures && !l.ended() {
		return t
	}
	return nil
}

// failure returns what a sync is to fail with, or nil.
func (v *volume) failure(l *life) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	t := v.troubles(l)
	if t == nil || t.err == nil {
		return nil
	}
	if t.failures++; t.once {
		v.present = nil
	}
	l.troubled.Store(true)
	t.struck()
	l.machine.world.story.diskFailed.Store(true)
	return t.err
}

func (v *volume) free(l *life, size uint64) uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	t := v.troubles(l)
	if t == nil || t.once {
		return size
	}
	// A node with no room refuses to start, but one that is running must go on.
	if l.node.Load() == nil && t.free == 0 {
		l.troubled.Store(true)
	}
	if t.err == nil {
		t.struck()
	}
	return t.free
}
