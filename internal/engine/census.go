package engine

import (
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store"
)

// Senders may name any number of mailboxes. Where there are too many to count for each caller,
// callers get what housekeeping has last counted, in steps.
const (
	// maxCensusStep bounds the mailboxes of one step.
	maxCensusStep = 2000
	// censusPause is the time from the end of one count to the start of the next.
	censusPause = 30 * time.Second
)

// A backlogSum is how many messages are unsettled in some queues, and when the first of them was stored.
type backlogSum struct {
	count  uint64
	oldest time.Time
}

func (b backlogSum) with(r store.Reader, queue store.Queue) backlogSum {
	if count := r.Backlog(queue); count > 0 {
		b.count += count
		for _, raw := range r.Unsettled(queue, 0) {
			b.oldest = earlier(b.oldest, r.Decode(raw).StoredAt.Time())
			break
		}
	}
	return b
}

// mailboxSums holds the backlogs of the mailboxes up to last, by the name of their link.
type mailboxSums struct {
	byLink map[string]backlogSum
	last   store.Queue
}

func newMailboxSums() *mailboxSums {
	return &mailboxSums{byLink: map[string]backlogSum{}, last: store.Queue(linkName(Mailbox, ""))}
}

// step adds the next mailboxes, and reports whether that was all.
func (t *mailboxSums) step(r store.Reader, rules *rules) (whole bool) {
	seen := 0
	for queue := range r.QueuesAfter(t.last) {
		if kind, _ := splitQueue(queue); kind != Mailbox {
			break
		}
		if seen == maxCensusStep {
			return false
		}
		seen++
		name := rules.linkOf(queue)
		t.byLink[name] = t.byLink[name].with(r, queue)
		t.last = queue
	}
	return true
}

// A census is housekeeping's count of all mailboxes. Others read only latest.
type census struct {
	underWay *mailboxSums
	ended    time.Time
	latest   atomic.Pointer[mailboxSums]
}

// countMailboxes takes the census one step further.
func (e *Engine) countMailboxes() error {
	s := &e.census
	if time.Since(s.ended) < censusPause {
		return nil
	}
	if s.underWay == nil {
		s.underWay = newMailboxSums()
	}
	var whole bool
	err := e.view(func(r store.Reader) { whole = s.underWay.step(r, e.rules()) })
	if err == nil && whole {
		s.latest.Store(s.underWay)
		s.underWay, s.ended = nil, time.Now()
	}
	return err
}

// mailboxBacklogs is by the name of the link. The caller must not change it.
func (e *Engine) mailboxBacklogs(r store.Reader) map[string]backlogSum {
	fresh := newMailboxSums()
	whole := fresh.step(r, e.rules())
	if latest := e.census.latest.Load(); !whole && latest != nil {
		return latest.byLink
	}
	return fresh.byLink
}
