package engine

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

const (
	housekeepingInterval = time.Second
	// Retained messages go early once the disk is within this of its floor, so that intake need not stop for them.
	evictionHeadroom = 64 << 20
	// evictionSlack is freed beyond that, since each round rewrites files of the journal.
	evictionSlack = 8 << 20
	// maxTrimKeys bounds the deletions of one change.
	maxTrimKeys = 20_000
)

func (e *Engine) keepHouse(ctx context.Context) {
	for wake.Sleep(ctx, housekeepingInterval, nil) {
		e.warn(ctx, e.advanceCursors(ctx), "moving cursors")
		e.warn(ctx, e.trimRecords(ctx), "trimming settled messages")
		e.warn(ctx, e.trimDue(ctx, store.RunShelf, store.At(e.now())), "trimming trails")
		e.warn(ctx, e.removeLooseFiles(ctx), "removing payload files")
		e.warn(ctx, e.makeRoom(ctx), "making room")
		_, err := e.continueWalk(ctx, (*rules).receiptsWalk)
		e.warn(ctx, err, "applying a changed receipt_timeout or overdue_after")
		_, err = e.continueWalk(ctx, (*rules).evidenceWalk)
		e.warn(ctx, err, "applying a changed keep_receipts")
		e.warn(ctx, e.countMailboxes(), "counting what waits in mailboxes")
		e.mailboxes.closeIdle()
	}
}

// movedQueues are those whose cursor may have to move.
type movedQueues struct {
	mu     sync.Mutex
	queues map[store.Queue]int
}

// add has a queue looked at twice, since the change that calls it may not be visible the first time.
func (m *movedQueues) add(queue store.Queue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queues == nil {
		m.queues = map[store.Queue]int{}
	}
	m.queues[queue] = 2
}

func (m *movedQueues) take() map[store.Queue]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := maps.Clone(m.queues)
	for queue := range m.queues {
		if m.queues[queue]--; m.queues[queue] == 0 {
			delete(m.queues, queue)
		}
	}
	return taken
}

// advanceCursors moves each cursor up to its queue's first unsettled record, where reading starts.
func (e *Engine) advanceCursors(ctx context.Context) error {
	moved := e.moved.take()
	if len(moved) == 0 {
		return nil
	}
	cursors := map[store.Queue]uint64{}
	err := e.view(func(r store.Reader) {
		for queue := range moved {
			cursor := r.Count(queue.Tail())
			for number := range r.Unsettled(queue, 0) {
				cursor = number - 1
				break
			}
			if cursor > r.Count(queue.Cursor()) {
				cursors[queue] = cursor
			}
		}
	})
	if err != nil || len(cursors) == 0 {
		return err
	}
	return e.update(ctx, func(c *change) error {
		for queue, cursor := range cursors {
			c.SetCount(queue.Cursor(), cursor)
		}
		return nil
	})
}

// trimRecords spares the records that a changed retention has yet to reach, since it may be a longer one.
func (e *Engine) trimRecords(ctx context.Context) error {
	position, err := e.continueWalk(ctx, (*rules).retentionWalk)
	if err != nil {
		return err
	}
	by := store.At(e.now())
	if position != nil {
		by = min(by, store.ShelfPosition(position).Due()-1)
	}
	return e.trimDue(ctx, store.RecordShelf, by)
}

func (e *Engine) trimDue(ctx context.Context, shelf store.Shelf, by store.Time) error {
	for {
		if trimmed, err := e.trim(ctx, shelf, by, math.MaxInt64); !trimmed.full || err != nil {
			return err
		}
	}
}

// makeRoom gives up as many retained messages as space is short, oldest first. Unsettled ones never go.
// During a backup that would free nothing.
func (e *Engine) makeRoom(ctx context.Context) error {
	for e.journal.Headroom() < evictionHeadroom && !e.backingUp.Load() {
		lacking := max(evictionHeadroom-e.journal.Headroom(), 0)
		trimmed, err := e.trim(ctx, store.RecordShelf, never, lacking+evictionSlack)
		if err == nil {
			err = e.removeLooseFiles(ctx)
		}
		if err == nil {
			err = e.journal.Reclaim(ctx)
		}
		if err != nil || trimmed.keys == 0 {
			return err
		}
		e.log.Warn().Uint64("count", trimmed.keys).Msg("disk space is short: settled messages were deleted before their retention ended")
	}
	return nil
}

type trimmed struct {
	keys uint64
	full bool
}

// trim deletes one step of what is due by a time. It stops once it has enough bytes of payloads.
func (e *Engine) trim(ctx context.Context, shelf store.Shelf, by store.Time, enough int64) (t trimmed, err error) {
	due := false
	err = e.view(func(r store.Reader) {
		for retained := range r.Shelved(shelf) {
			due = retained.Due <= by
			break
		}
	})
	if err != nil || !due {
		return t, err
	}
	err = e.update(ctx, func(c *change) error {
		t = c.trim(shelf, by, enough)
		return nil
	})
	return t, err
}

func (c *change) trim(shelf store.Shelf, by store.Time, enough int64) (t trimmed) {
	// Joining many small settlements makes long spans, which go with one tombstone each.
	type target struct {
		queue store.Queue
		stage store.Stage
		// window is how long the records' senders can ask about them.
		window time.Duration
	}
	joined := map[target]*store.Retained{}
	var last *store.Retained
	var bytes int64
	rows := 0
	for retained := range c.Shelved(shelf) {
		if t.full = t.keys >= maxTrimKeys || rows >= maxTrimKeys/10 || bytes >= enough; t.full || retained.Due > by {
			break
		}
		for _, span := range retained.Spans {
			t.keys += span.Last - span.First + 1
		}
		last, rows = retained, rows+1
		bytes += retained.Bytes
		key := target{retained.Queue, retained.Stage, c.rules.longestWindowOf(retained.Sender)}
		if into := joined[key]; into != nil {
			into.Absorb(retained)
		} else {
			joined[key] = retained
		}
	}
	if last == nil {
		return t
	}
	c.Unshelve(last)
	for key, retained := range joined {
		retained.Spans = store.Join(retained.Spans)
		c.Trim(retained)
		if shelf == store.RecordShelf {
			// The runs say when a message was delivered, for as long as its sender can ask.
			c.Retain(&store.Retained{Queue: retained.Queue, Spans: retained.Spans, Stage: store.Settled, Due: c.now.Add(key.window)})
		}
	}
	return t
}

// longestWindowOf is how long a sender may still ask about a message. An empty name stands for any sender.
func (r *rules) longestWindowOf(sender string) (longest time.Duration) {
	if sender == "" {
		return r.longestWindow
	}
	terms := r.agreement(sender)
	for i := range terms {
		longest = max(longest, terms[i].Window.Time)
	}
	return longest
}
