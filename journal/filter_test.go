package journal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Keys come and go while filters are built, outgrown and built again, with more of them than one step of a scan.
func TestProbeNeverMissesAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, random, exists := vfs.NewMem(), rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for range 2 {
			j := mustOpen(t, disk, Options{})
			filters := map[*bloomFilter]bool{}
			for step := range 300 {
				refused := step%7 == 0
				err := j.Update(t.Context(), func(tx *Tx) error {
					for range 100 {
						key := fmt.Sprint("k", random.IntN(3*filterScanStep))
						if found := tx.Probe([]byte(key)) != nil; found != exists[key] {
							t.Errorf("step %d: %s found: %t", step, key, found)
						}
						if refused {
							continue
						}
						if exists[key] = random.IntN(8) > 0; exists[key] {
							tx.Set([]byte(key), []byte("value"))
						} else {
							tx.Delete([]byte(key))
						}
					}
					filters[tx.filters['k'].current] = true
					if refused {
						return errors.ErrUnsupported
					}
					return nil
				})
				if !refused {
					check(t, err)
				}
				if step%10 == 9 {
					time.Sleep(filterScanPause)
				}
			}
			if delete(filters, nil); len(filters) == 0 {
				t.Error("no filter was used")
			}
			check(t, j.Close())
		}
	})
}

func TestFullFilterStillTurnsAwayMostMissingKeys(t *testing.T) {
	const words = 1000
	b, passed := newBloomFilter(words), 0
	for i := range words * fullLoad {
		b.add(fmt.Append(nil, "present", i))
	}
	for i := range 10_000 {
		if b.mayHold(fmt.Append(nil, "missing", i)) {
			passed++
		}
	}
	if passed > 400 {
		t.Errorf("%d of 10,000 missing keys passed", passed)
	}
}
