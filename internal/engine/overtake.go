package engine

import (
	"slices"

	"github.com/relay/relay/internal/store"
)

// Counting a copy for its group takes as many writes as storing it, and is needed only once its consumer
// has changed. So a queue may have one span of copies that are left uncounted until then. These bound
// what has to be read at that moment.
const (
	maxUncounted     = 16_384
	maxUncountedSize = 4 << 10
)

// countCopyIn records that a record has entered a queue.
func (c *change) countCopyIn(place store.Place, record *store.Record) {
	if record.Copy == nil {
		return
	}
	queue := place.Queue()
	c.Add(queue.CopiesOfEra(*record.Copy), 1)
	if !c.leaveUncounted(queue, place.Number, record) && record.Grouped() {
		c.Add(queue.CopiesOfLane(record.Lane()), 1)
	}
}

// leaveUncounted reports whether a new copy could extend the queue's span, or replace one that is over.
func (c *change) leaveUncounted(queue store.Queue, number uint64, record *store.Record) bool {
	cursor, last := c.Count(queue.Cursor()), c.Count(queue.LastUncounted())
	switch {
	case number > cursor+maxUncounted || record.Shared == 0 && len(record.Data) > maxUncountedSize:
		return false
	case last <= cursor:
		c.SetCount(queue.FirstUncounted(), number)
	case number != last+1:
		return false
	}
	c.Add(queue.LastUncounted(), int64(number-last))
	return true
}

// countCopyOut records that a record is done with its queue.
func (c *change) countCopyOut(place store.Place, record *store.Record) {
	if record.Copy == nil {
		return
	}
	queue := place.Queue()
	c.Add(queue.CopiesOfEra(*record.Copy), -1)
	if !record.Grouped() || c.Uncounted(queue).Holds(place.Number) {
		return
	}
	if lane := record.Lane(); c.Add(queue.CopiesOfLane(lane), -1) == 0 && c.anyHeld() && !c.hold(lane).Over() {
		c.stir(lane)
	}
}

// wouldOvertake keeps a group's copies in one queue at a time, which is what keeps their order when
// they change consumers. The last to leave a queue stirs the lane.
func (c *change) wouldOvertake(record *store.Record) bool {
	if record.Copy == nil || !record.Grouped() {
		return false
	}
	s, w := c.rules.wayOf(record.Copy)
	if s == nil {
		return false
	}
	for _, queue := range s.queues {
		if queue == w.fixed || c.Backlog(queue) == 0 {
			continue
		}
		if c.countAll(queue); c.Count(queue.CopiesOfLane(record.Lane())) > 0 {
			return true
		}
	}
	return false
}

// countAll leaves a queue without uncounted copies.
func (c *change) countAll(queue store.Queue) {
	span := c.Uncounted(queue)
	if span.Last == 0 {
		return
	}
	// What this change has settled has no run yet.
	var settled []store.Span
	for _, s := range c.settlements {
		if s.Queue == queue {
			settled = append(settled, s.Spans...)
		}
	}
	settled = store.Join(settled)
	for number, raw := range c.Unsettled(queue, span.First) {
		if number > span.Last {
			break
		}
		if lane := c.LaneOf(raw); len(lane) > 0 && !slices.ContainsFunc(settled, func(s store.Span) bool { return s.Holds(number) }) {
			c.Add(queue.CopiesOfLane(store.Lane(lane)), 1)
		}
	}
	c.SetCount(queue.FirstUncounted(), 0)
	c.SetCount(queue.LastUncounted(), 0)
}
