package journal

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func trim(t *testing.T, j *Journal) {
	t.Helper()
	check(t, set(j, "key", strings.Repeat("x", 100)))
	check(t, j.Update(t.Context(), func(tx *Tx) error {
		tx.DeleteRange([]byte("k"), []byte("l"))
		tx.Shred([]byte("k"), []byte("l"))
		return nil
	}))
}

func TestIdleJournalFlushesWhatItTrimmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := mustOpen(t, vfs.NewMem(), Options{})
		trim(t, j)
		before := j.db.Metrics().Flush.Count
		time.Sleep(5 * trimFlushInterval)
		if flushes := j.db.Metrics().Flush.Count - before; flushes != 1 {
			t.Errorf("%d flushes", flushes)
		}
	})
}

func TestNothingIsFlushedAfterAFailedSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		j := mustOpen(t, onLogSync(vfs.NewMem(), func() error {
			if failing.Load() {
				return syscall.ENOSPC
			}
			return nil
		}), Options{})
		trim(t, j)
		if failing.Store(true); set(j, "key", "value") == nil || j.Reclaim(t.Context()) == nil {
			t.Error("the journal went on after a failed sync")
		}
		time.Sleep(2 * trimFlushInterval) // a flush would end the process
	})
}

func TestFlushWaitsForASyncThatThenFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		j := mustOpen(t, onLogSync(vfs.NewMem(), func() error {
			if !failing.Load() {
				return nil
			}
			time.Sleep(time.Second)
			return syscall.EIO
		}), Options{})
		failing.Store(true)
		go set(j, "key", "value") //nolint:errcheck // it fails the journal
		if synctest.Wait(); j.flush(t.Context()) == nil {
			t.Error("the journal went on after a failed sync")
		}
	})
}
