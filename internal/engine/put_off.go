package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// putOffPerHold lengthens the wait of what is put off with the number of held groups, so that the node
// tries about a thousand a second at most.
const putOffPerHold = time.Millisecond

func (s *stream) PutOff(ctx context.Context, numbers []uint64, reason string) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	for _, number := range numbers {
		_, underWay := slices.BinarySearchFunc(s.pending, number, func(e entry, number uint64) int { return cmp.Compare(e.number, number) })
		if !underWay {
			return fmt.Errorf("message %d of %s cannot be put off: it is not under way", number, s.name)
		}
	}
	return s.withdraw(ctx, numbers[0], func(c *change) { c.putOffAll(s.queue, numbers, reason) })
}

// putOffAll leaves in the queue what is too much for one change. The link meets that again.
func (c *change) putOffAll(queue store.Queue, numbers []uint64, reason string) {
	policy := RetryPolicy{Interval: time.Second, Backoff: 2, MaxInterval: link.MaxPutOff}
	result := link.Result{Reason: reason, RetryAfter: time.Duration(c.Count(store.HeldLanes)) * putOffPerHold}
	var step budget
	held := map[store.Lane]bool{}
	for _, number := range numbers {
		record := c.Record(queue.Place(number))
		if record == nil {
			continue // A rewind was sending it again, and its retention has ended.
		}
		if !step.spend(len(record.Data)) {
			return
		}
		lane := record.Lane()
		switch {
		case c.IsSettled(queue.Place(number)):
			// What was delivered once has no place in its group to wait in.
			c.refuse(queue, number, hop.Errorf(hop.Refused, "%s", reason))
		case held[lane]:
			c.divert(queue, entry{number, record}, nil)
		default:
			c.retryLater(queue, entry{number, record}, policy, &result)
		}
		held[lane] = true
	}
}
