package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// putOffSpacing lies between the retries of one sender's groups, so that a link tries about a thousand of them a second at most.
const putOffSpacing = time.Millisecond

// retrySlots has the time of the last retry that each sender was given.
type retrySlots map[string]time.Time

// take returns how long the sender's next retry has to wait at least.
func (r retrySlots) take(sender string) time.Duration {
	wait := max(time.Until(r[sender]), 0) + putOffSpacing
	r[sender] = time.Now().Add(wait)
	return wait
}

func (r retrySlots) forgetPast() {
	maps.DeleteFunc(r, func(_ string, last time.Time) bool { return time.Until(last) <= 0 })
}

func (s *stream) PutOff(ctx context.Context, numbers []uint64, reason string) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	for _, number := range numbers {
		_, underWay := slices.BinarySearchFunc(s.pending, number, func(e entry, number uint64) int { return cmp.Compare(e.number, number) })
		if !underWay {
			return fmt.Errorf("message %d of %s cannot be put off: it is not under way", number, s.name)
		}
	}
	s.retrySlots.forgetPast()
	return s.withdraw(ctx, numbers[0], func(c *change) { c.putOffAll(s.queue, numbers, reason, s.retrySlots) })
}

// putOffAll leaves in the queue what is too much for one change. The link meets that again.
func (c *change) putOffAll(queue store.Queue, numbers []uint64, reason string, slots retrySlots) {
	policy := RetryPolicy{Interval: time.Second, Backoff: 2, MaxInterval: link.MaxPutOff}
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
			c.retryLater(queue, entry{number, record}, policy, &link.Result{Reason: reason, RetryAfter: slots.take(record.Envelope.From)})
		}
		held[lane] = true
	}
}
