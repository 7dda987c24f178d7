package api

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// slowFilters has each run of a filter take 10 ms of simulated time, as the costliest do of a core, and adds those up.
func slowFilters(busy *atomic.Int64) (config engine.Config) {
	config.Subscribing.Compile = func(string) (link.Filter, error) {
		return func(candidate *link.Candidate) (bool, error) {
			candidate.Cost += 50_000
			time.Sleep(10 * time.Millisecond)
			busy.Add(int64(10 * time.Millisecond))
			return false, nil
		}, nil
	}
	return config
}

func tryFilter(node client) <-chan answer {
	return node.later("/v1/subscriptions/x/dry-run", `{"recipient":"box","filter":"slow"}`)
}

func TestDryRunsAndSubscriptionsShareHalfACore(t *testing.T) {
	var busy atomic.Int64
	simulate(t, slowFilters(&busy), http1, func(t *testing.T, node client) {
		subscription := `{"recipient":"box","filter":"slow","consumer":{"mailbox":"box.copies"}}`
		equal(t, node.call(http.MethodPut, "/v1/subscriptions/s", strings.NewReader(subscription)).status, http.StatusCreated)
		node.post("/v1/batch", strings.Repeat(`{"to":"box"}`, 1000)).receipts()
		began, before := time.Now(), busy.Load()
		var runs sync.WaitGroup
		for range 4 {
			runs.Go(func() {
				if run := decode[engine.DryRun](<-tryFilter(node), http.StatusOK); run.Examined == 0 || run.Next == "" {
					t.Errorf("a dry run gave %+v", run)
				}
			})
		}
		runs.Wait()
		if took, worked := time.Since(began), time.Duration(busy.Load()-before); worked > took/2+50*time.Millisecond {
			t.Errorf("filters ran for %s in %s", worked, took)
		}
	})
}

func TestDryRunsLeaveBatchesTheirMemory(t *testing.T) {
	simulate(t, slowFilters(new(atomic.Int64)), http1, func(t *testing.T, node client) {
		node.post("/v1/batch", strings.Repeat(`{"to":"box"}`, 1000)).receipts()
		var answers []<-chan answer
		for range 4 {
			answers = append(answers, tryFilter(node))
		}
		synctest.Wait()
		whole := node.engine.Memory().Work.ClaimNow("another", memory.Share, memory.Share)
		if whole == nil {
			t.Error("a large batch would have to wait")
		}
		whole.Release()
		for _, a := range answers {
			equal(t, (<-a).status, http.StatusOK)
		}
	})
}
