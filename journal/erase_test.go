package journal

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/testkit"
)

func filesWith(disk *vfs.MemFS, text string) (paths []string) {
	synctest.Wait()
	for path, data := range contents(disk, "/var", map[string]string{}) {
		if strings.Contains(data, text) {
			paths = append(paths, path)
		}
	}
	return paths
}

func remove(t *testing.T, j *Journal, key string) {
	t.Helper()
	check(t, j.Update(t.Context(), func(tx *Tx) error {
		tx.Delete([]byte(key))
		tx.Shred([]byte(key), []byte(key+"\x00"))
		tx.Erase()
		return nil
	}))
}

func TestValueThatAViewKeptInTheLowestTableIsScrubbedAfterIt(t *testing.T) {
	for _, scrub := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewCrashableMem()
			j := mustOpen(t, disk, Options{Scrub: scrub})
			setNumbered(t, j, 0, 200, 1000)
			time.Sleep(time.Minute)
			check(t, j.View(func(*Reader) error {
				remove(t, j, "key100")
				time.Sleep(time.Minute)
				return j.db.Compact(t.Context(), everything.lower, everything.upper, false)
			}))
			time.Sleep(2 * scrubInterval)
			if paths := filesWith(disk, numbered(100)); len(paths) > 0 {
				t.Errorf("scrub %t: the value can be read in %v", scrub, paths)
			}
		})
	}
}

func TestErasureReachesEveryTableAndLogEvenAfterAPowerCut(t *testing.T) {
	testkit.Bulky(t)
	synctest.Test(t, func(t *testing.T) {
		const values, padding = 200, 60_000
		disk := vfs.NewCrashableMem()
		j := mustOpen(t, disk, Options{})
		setNumbered(t, j, 0, values, padding)
		check(t, j.db.Compact(t.Context(), everything.lower, everything.upper, false))
		if steps, _ := j.erasureSteps(); len(steps) < 2 {
			t.Fatal("the journal is too small to be erased in steps")
		}
		for i := 0; i < values; i += 25 {
			remove(t, j, fmt.Sprint("key", i))
		}
		left := powerCut(disk)
		restarted := mustOpen(t, left, Options{})
		time.Sleep(2 * scrubInterval)
		for i := 0; i < values; i += 25 {
			if paths := append(filesWith(disk, numbered(i)), filesWith(left, numbered(i))...); len(paths) > 0 {
				t.Errorf("%s can be read in %v", numbered(i), paths)
			}
		}
		for i := range values {
			if kept := strings.HasPrefix(get(t, restarted, fmt.Sprint("key", i)), numbered(i)); kept != (i%25 != 0) {
				t.Errorf("%s is kept: %t", numbered(i), kept)
			}
		}
		before := j.db.Metrics().Flush.Count
		time.Sleep(time.Hour)
		if j.db.Metrics().Flush.Count != before {
			t.Error("the erasure was repeated")
		}
	})
}
