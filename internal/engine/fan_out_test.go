package engine_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/store"
)

func TestSenderDoesNotWaitForTheCopiesOfAllAnothersRequests(t *testing.T) {
	const flood = 300
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		for _, name := range series("s%d", 100) {
			n.subscribe(name, into("x"))
		}
		var requests sync.WaitGroup
		writerFree := make(chan struct{})
		requests.Go(func() { n.write(func(store.Tx) { <-writerFree }) })
		synctest.Wait()
		for _, id := range series("flood%d", flood) {
			requests.Go(func() { n.send(id) })
		}
		synctest.Wait()
		requests.Go(func() { n.send("other", sentBy("z")) })
		synctest.Wait()
		close(writerFree)
		requests.Wait()
		got := ids(n.drain("b"))
		if place := slices.Index(got, "other"); len(got) != flood+1 || place > flood*2/3 {
			t.Errorf("of %d messages, the other sender's came at %d", len(got), place)
		}
	})
}
