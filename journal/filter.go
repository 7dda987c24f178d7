package journal

import (
	"bytes"
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// A filter's size is counted in words of 64 bits. Each key sets up to five bits of one word.
const (
	maxFilterWords = 2 << 20 // 16 MiB
	// A filter is built for 2 keys a word, and built again at 6, where it errs for 2% of the missing
	// keys. At 16 it errs for a fifth, and no longer earns its memory.
	freshLoad, fullLoad, uselessLoad = 2, 6, 16

	// probesBeforeFilter spares an idle journal the scan.
	probesBeforeFilter = 32
	// A table with more keys than mostKeysCounted gets the largest filter, and is spared a second scan.
	mostKeysCounted = 1 << 19

	filterScanStep = 8192
	// filterScanPause between steps leaves the cores to the senders, who after a restart have no filter yet.
	filterScanPause = 20 * time.Millisecond
)

// Probe is Get for a key that is usually missing, such as a new id. The journal keeps a Bloom filter of
// all keys with the same first byte, of up to 16 MiB, so that most such keys cost no search. Beyond
// 32 million keys each costs a search.
func (tx *Tx) Probe(key []byte) []byte {
	tx.checkKey(key)
	f := tx.filters[key[0]]
	if f == nil {
		f = &filter{first: key[0], room: probesBeforeFilter}
		tx.filters[key[0]] = f
	}
	if f.room <= 0 && !f.building {
		f.building = true
		tx.journal.staleFilters <- f
	}
	if f.current != nil && !f.current.mayHold(key) {
		return nil
	}
	value := tx.seek(key)
	if value == nil {
		f.room-- // add will not count this key, so without this a full filter would stay for good
	}
	return value
}

// A filter belongs to the writer. current, if there is one, holds every key that exists and begins
// with first; next is being made to. Neither forgets a deleted key, which is why they are built again.
type filter struct {
	first         byte
	current, next *bloomFilter
	// room is how many more keys it takes before it is built again.
	room     int
	building bool
}

func (f *filter) add(key []byte) {
	if f.current != nil && f.current.add(key) {
		f.room--
	}
	if f.next != nil {
		f.next.add(key)
	}
}

func (j *Journal) buildFilters(ctx context.Context) {
	for {
		select {
		case f := <-j.staleFilters:
			// The filter that a failure leaves in use is still whole.
			if err := j.buildFilter(ctx, f); err != nil && ctx.Err() == nil && j.Err() == nil {
				j.options.Log.Warn().Err(err).Msg("building a key filter failed")
			}
		case <-ctx.Done():
			return
		}
	}
}

// buildFilter misses no key: the writer adds all that are set from the first update on, and the scan,
// which begins once that update is synced, finds the older ones.
func (j *Journal) buildFilter(ctx context.Context, f *filter) error {
	keys := 0
	err := j.scanKeys(ctx, f.first, func([]byte) bool {
		keys++
		return keys < mostKeysCounted
	})
	if err != nil {
		return err
	}
	words := maxFilterWords
	if keys < mostKeysCounted {
		words = max(keys/freshLoad, 16)
	}
	next := newBloomFilter(words)
	err = j.Update(ctx, func(*Tx) error {
		f.next = next
		return nil
	})
	if err != nil {
		return err
	}
	keys = 0
	err = j.scanKeys(ctx, f.first, func(key []byte) bool {
		next.add(key)
		keys++
		return keys < maxFilterWords*uselessLoad
	})
	if err != nil {
		return err
	}
	room := max(words*fullLoad-keys, keys)
	if keys == maxFilterWords*uselessLoad {
		next = nil
	}
	return j.Update(ctx, func(*Tx) error {
		f.current, f.next, f.room, f.building = next, nil, room, false
		return nil
	})
}

// scanKeys visits the keys that begin with first, in short views, until visit returns false.
func (j *Journal) scanKeys(ctx context.Context, first byte, visit func(key []byte) bool) error {
	for from := []byte{first}; ; {
		err := j.View(func(r *Reader) error {
			iterator, err := r.source.NewIter(&pebble.IterOptions{LowerBound: from})
			r.check(err)
			defer iterator.Close()
			from = nil
			for seen, more := 0, iterator.First(); more && iterator.Key()[0] == first; seen, more = seen+1, iterator.Next() {
				if seen == filterScanStep {
					from = bytes.Clone(iterator.Key())
					break
				}
				if !visit(iterator.Key()) {
					break
				}
			}
			r.check(iterator.Error())
			return nil
		})
		if err != nil || from == nil {
			return err
		}
		select {
		case <-time.After(filterScanPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A bloomFilter touches one word for a key, so that a key costs one cache miss. It is safe for concurrent use.
type bloomFilter struct {
	seed  maphash.Seed
	words []atomic.Uint64
}

func newBloomFilter(words int) *bloomFilter {
	return &bloomFilter{maphash.MakeSeed(), make([]atomic.Uint64, words)}
}

func (b *bloomFilter) locate(key []byte) (word *atomic.Uint64, mask uint64) {
	hash := maphash.Bytes(b.seed, key)
	for shift := 0; shift < 30; shift += 6 {
		mask |= 1 << (hash >> shift & 63)
	}
	return &b.words[(hash>>32)*uint64(len(b.words))>>32], mask
}

// add reports whether the key is new to the filter.
func (b *bloomFilter) add(key []byte) bool {
	word, mask := b.locate(key)
	return word.Or(mask)&mask != mask
}

func (b *bloomFilter) mayHold(key []byte) bool {
	word, mask := b.locate(key)
	return word.Load()&mask == mask
}
