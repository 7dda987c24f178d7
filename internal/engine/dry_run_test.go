package engine_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestPartiesTakeTurnsAtDryRuns(t *testing.T) {
	slow := pricedFilters(func(int) { time.Sleep(10 * time.Millisecond) })
	run(t, routed(engine.Mailbox, slow), func(t *testing.T, n *node) {
		n.sendAll(series("%d", 300)...)
		const flood = 20
		results := make(chan error, flood)
		var runs sync.WaitGroup
		for range flood {
			runs.Go(func() {
				_, err := n.DryRun(t.Context(), "p", "b", "50000", engine.Paging{Limit: 1000})
				results <- err
			})
		}
		synctest.Wait()
		_, err := n.DryRun(t.Context(), "q", "b", "50000", engine.Paging{Limit: 1})
		if ahead := len(results); err != nil || ahead > 2 {
			t.Errorf("another party's dry run came after %d: %v", ahead, err)
		}
		runs.Wait()
		refused := 0
		for range flood {
			if err := <-results; err != nil {
				n.refused(err, hop.QuotaExceeded)
				refused++
			}
		}
		if refused == 0 {
			t.Error("none of the dry runs gave up waiting")
		}
	})
}
