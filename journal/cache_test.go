package journal

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestCutCacheHoldsLessUntilItIsGivenItsSizeBack(t *testing.T) {
	j := mustOpen(t, vfs.NewMem(), Options{})
	const values = 40
	for i := range byte(values) {
		check(t, j.Update(t.Context(), func(tx *Tx) error {
			tx.Set([]byte{'k', i}, make([]byte, 1<<20))
			return nil
		}))
	}
	check(t, j.db.Flush())
	// A write lets readers see the flushed files.
	check(t, j.Update(t.Context(), func(tx *Tx) error {
		tx.Set([]byte("last"))
		return nil
	}))
	cachedAfterReading := func() int64 {
		check(t, j.View(func(r *Reader) error {
			for i := range byte(values) {
				if len(r.Get([]byte{'k', i})) != 1<<20 {
					t.Errorf("value %d is not read", i)
				}
			}
			return nil
		}))
		return j.db.Metrics().BlockCache.Size
	}
	j.CutCache(1 << 40)
	cut := cachedAfterReading()
	j.CutCache(0)
	if whole := cachedAfterReading(); cut >= whole {
		t.Errorf("the cache holds %d MiB when it is cut, and %d MiB when it is not", cut>>20, whole>>20)
	}
}
