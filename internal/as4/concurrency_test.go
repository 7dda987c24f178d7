package as4_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

func TestConcurrencyCountsTheCallsOfAllRoutesToAPartner(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		var mu sync.Mutex
		var calls, most int
		count := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			calls += change
			most = max(most, calls)
		}
		w.standIn("west", func(_ int, request wire) wire {
			count(1)
			defer count(-1)
			time.Sleep(time.Second)
			return receiptFor(t, request.open(t, "east"), signedBy("west"))
		})
		erp := w.east(setup{agreement: "concurrency: 2", routes: `{to: a, as4: {party: west}}, {to: b, as4: {party: west}},`}).As("erp")
		recipients := []string{"a", "a", "b", "b", "west", "west"}
		for i, to := range recipients {
			erp.Send(to, fmt.Sprint(i), "hello")
		}
		for i := range recipients {
			erp.Await(fmt.Sprint(i), hop.Delivered)
		}
		mu.Lock()
		defer mu.Unlock()
		if most != 2 {
			t.Errorf("the partner had %d calls at once, want 2", most)
		}
	})
}
