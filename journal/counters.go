package journal

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
)

// maxCachedCounters keeps memory from growing with the number of queues and senders.
const maxCachedCounters = 16_384

// counters is the writer's cache of counters, with what the present batch and update changed.
type counters struct {
	cached  map[string]*counter
	changed []*counter
	undo    []counterChange
}

type counter struct {
	key     []byte
	value   int64
	changed bool
}

type counterChange struct {
	counter *counter
	delta   int64
}

func counterKey(name string) []byte { return append([]byte{counterPrefix}, name...) }

func (c *counters) load(r *Reader, name string) *counter {
	found := c.cached[name]
	if found == nil {
		found = &counter{key: counterKey(name), value: r.storedCount(name)}
		c.cached[string(found.key[1:])] = found
	}
	return found
}

func (c *counters) add(r *Reader, name string, delta int64) int64 {
	found := c.load(r, name)
	if delta == 0 {
		return found.value
	}
	if !found.changed {
		found.changed = true
		c.changed = append(c.changed, found)
	}
	c.undo = append(c.undo, counterChange{found, delta})
	found.value += delta
	return found.value
}

func (c *counters) rollBack() {
	for _, change := range c.undo {
		change.counter.value -= change.delta
	}
}

func (c *counters) writeTo(batch *pebble.Batch) (err error) {
	var buffer [binary.MaxVarintLen64]byte
	for _, changed := range c.changed {
		changed.changed = false
		if changed.value == 0 {
			err = batch.Delete(changed.key, nil)
		} else {
			err = batch.Set(changed.key, binary.AppendVarint(buffer[:0], changed.value), nil)
		}
		if err != nil {
			return err
		}
	}
	c.changed = c.changed[:0]
	if len(c.cached) > maxCachedCounters {
		clear(c.cached)
	}
	return nil
}
