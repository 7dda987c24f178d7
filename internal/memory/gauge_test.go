package memory

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCacheGivesWayToClaimsAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget()
		var cut atomic.Int64
		go budget.MakeRoom(t.Context(), cut.Store)
		wantCut := func(mebibytes int64) {
			t.Helper()
			synctest.Wait()
			if got := cut.Load() >> 20; got != mebibytes {
				t.Errorf("the cache is cut by %d MiB, want %d", got, mebibytes)
			}
		}
		budget.Requests.Empty("a").Resize(48 << 20)
		budget.Transfers.Empty("b").Resize(32 << 20)
		wantCut(0)
		burst := budget.Work.Empty("c")
		burst.Resize(32 << 20)
		wantCut(32)
		time.Sleep(cacheReturnsAfter + time.Second)
		wantCut(32)
		burst.Release()
		wantCut(32)
		time.Sleep(cacheReturnsAfter)
		wantCut(0)
	})
}
