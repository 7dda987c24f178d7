package engine

import (
	"cmp"
	"context"

	"github.com/relay/relay/internal/store"
)

// A consumer is what reads a queue.
type consumer interface {
	// exclusively calls f while the consumer takes nothing. f may move any record that is not out.
	exclusively(f func(isOut func(store.Reader, uint64) bool))
	// lentCount waits for a take under way, and returns how many messages are with a borrower.
	lentCount() int
}

// withConsumer calls f with the reader of a queue, after ending the lapsed leases that are wanted.
func (e *Engine) withConsumer(ctx context.Context, queue store.Queue, wanted func(*lease) bool, f func(consumer)) error {
	if kind, _ := splitQueue(queue); kind == Mailbox {
		m, err := e.mailboxes.acquire(e, queue)
		if err != nil {
			return err
		}
		defer e.mailboxes.release(m)
		if _, _, err := m.reviewLeases(ctx, wanted); err != nil {
			return err
		}
		f(m)
	} else if c := e.links.get(string(queue)); c != nil && c.stream != nil {
		f(c.stream)
	} else if c != nil && c.lender != nil {
		f(c.lender)
	} else {
		f(noLink(queue))
	}
	return nil
}

// withQueue makes a change that may move a queue's records, other than those that are out.
func (e *Engine) withQueue(ctx context.Context, queue store.Queue, decide func(c *change, isOut func(uint64) bool) error) error {
	return e.withPartOfQueue(ctx, queue, anyLease, decide)
}

// withPartOfQueue is withQueue for a change to a few records. A lapsed lease that is not wanted can still be acknowledged.
func (e *Engine) withPartOfQueue(ctx context.Context, queue store.Queue, wanted func(*lease) bool, decide func(c *change, isOut func(uint64) bool) error) error {
	var changeErr error
	err := e.withConsumer(ctx, queue, wanted, func(reader consumer) {
		reader.exclusively(func(isOut func(store.Reader, uint64) bool) {
			changeErr = e.update(ctx, func(c *change) error {
				return decide(c, func(number uint64) bool { return isOut(c.Reader, number) })
			})
		})
	})
	return cmp.Or(err, changeErr)
}

// noLink is the consumer of a queue whose link is not configured.
type noLink store.Queue

func (q noLink) exclusively(f func(isOut func(store.Reader, uint64) bool)) {
	f(func(r store.Reader, number uint64) bool { return number <= readMarks(r, store.Queue(q)).carried() })
}

func (noLink) lentCount() int { return 0 }
