package journal

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2"
)

// A Tx reads and writes within one Update. It sees its own writes and those of earlier updates.
// Keys that begin with the byte 0 or 1 are the journal's own.
type Tx struct {
	Reader
	synced  []func()
	filters [256]*filter
	// lastSize is that of the last batch that was committed.
	lastSize int
}

// Set stores a copy of the parts, joined, under key.
func (tx *Tx) Set(key []byte, parts ...[]byte) {
	tx.checkKey(key)
	if f := tx.filters[key[0]]; f != nil {
		f.add(key)
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	write := tx.batch.SetDeferred(len(key), size)
	copy(write.Key, key)
	rest := write.Value
	for _, part := range parts {
		rest = rest[copy(rest, part):]
	}
	tx.check(write.Finish())
}

// Delete removes key, if it exists.
func (tx *Tx) Delete(key []byte) {
	tx.checkKey(key)
	tx.check(tx.batch.Delete(key, nil))
}

// DeleteRange removes the keys from lower up to, but without, upper. Many of these slow every
// read, so use Delete for a few keys.
func (tx *Tx) DeleteRange(lower, upper []byte) {
	tx.checkKey(lower)
	tx.check(tx.batch.DeleteRange(lower, upper, nil))
	tx.OnSync(func() { tx.journal.trimmed.Store(true) })
}

// Add changes a counter and returns its new value. However often it changes, it is written once a sync.
func (tx *Tx) Add(name string, delta int64) int64 {
	return tx.counters.add(&tx.Reader, name, delta)
}

// OnSync has f called once the update is synced and visible, before Update returns. It runs on the
// writer, so it must not wait. An update that fails calls nothing.
func (tx *Tx) OnSync(f func()) { tx.synced = append(tx.synced, f) }

func (tx *Tx) checkKey(key []byte) {
	if len(key) == 0 || key[0] < firstUserKey {
		tx.Abort(fmt.Errorf("key %q is reserved", string(key)))
	}
}

func (tx *Tx) begin() {
	// Room for as much as the last batch had spares growing by steps, each of which copies.
	tx.batch = tx.journal.db.NewIndexedBatchWithSize(min(tx.lastSize+tx.lastSize/4, fullBatchBytes))
	tx.source = tx.batch
}

// apply runs one update. If that fails, the batch is as it was before.
func (tx *Tx) apply(update func(*Tx) error) (refusal, fault error) {
	writes, callbacks := tx.batch.Count(), len(tx.synced)
	tx.counters.undo = tx.counters.undo[:0]
	if refusal = tx.run(func() error { return update(tx) }); refusal == nil {
		return nil, nil
	}
	tx.close()
	tx.counters.rollBack()
	tx.synced = tx.synced[:callbacks]
	if tx.batch.Count() > writes {
		fault = tx.keepFirst(writes)
	}
	return refusal, fault
}

// keepFirst replaces the batch by one with only its first writes, since Pebble cannot take any back.
func (tx *Tx) keepFirst(writes uint32) error {
	old := tx.batch
	defer old.Close()
	tx.begin()
	records := old.Reader()
	for range writes {
		kind, key, value, _, err := records.Next()
		switch {
		case err != nil:
		case kind == pebble.InternalKeyKindSet:
			err = tx.batch.Set(key, value, nil)
		case kind == pebble.InternalKeyKindDelete:
			err = tx.batch.Delete(key, nil)
		case kind == pebble.InternalKeyKindRangeKeyDelete:
			err = tx.batch.RangeKeyDelete(key, value, nil)
		default:
			err = tx.batch.DeleteRange(key, value, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
