package salvage

import (
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestNumberThatWasOfferedIsNotGivenOutAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The queue has lost its messages and its end, and Kafka's mark may be at any of their numbers.
		const queue, offered = store.Queue("kafka/orders"), 7
		n := enginetest.Start(t, "n", config)
		check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
			tx := store.Write(raw)
			tx.NameQueue(queue)
			tx.SetCount(queue.Offered(), offered)
			return nil
		}))
		n.Close()
		n, _, _ = salvaged(t, n.Disk)
		check(t, n.Journal.View(func(raw *journal.Reader) error {
			r := store.Read(raw)
			if tail, backlog := r.Count(queue.Tail()), r.Backlog(queue); tail != offered || backlog != 0 {
				t.Errorf("the queue ends at %d, with a backlog of %d", tail, backlog)
			}
			return nil
		}))
	})
}
