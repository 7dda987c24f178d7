package engine

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store"
)

const (
	// maxFlows bounds the windows on one queue. Further flows wait until one of those is empty.
	maxFlows = 4096
	// Once all routes, or all mailboxes and subscriptions, have manyFlows, each of them may have only
	// an equal part of half as many, or else fewFlows.
	manyFlows = 32 << 10
	fewFlows  = 8
)

// flowRecheck is how often a link without room for a further flow looks again, since nothing tells it when the node has room.
const flowRecheck = 5 * time.Second

// A windowLoad is what the windows on all of a node's queues have.
type windowLoad struct {
	// numbers counts the messages that wait in them.
	numbers atomic.Int64
	// The routes' windows are counted apart, so that no party's subscriptions can take them.
	ofRoutes, ofParties windowCount
}

// A windowCount counts windows, and the queues that have several.
type windowCount struct{ windows, queues atomic.Int64 }

// A flowKey names a flow: what one sender sends to one recipient.
// Without a recipient, it stands for all of that sender's recipients that have no window of their own.
type flowKey struct{ from, to string }

// A senderLoad is what one sender's flows have together.
type senderLoad struct{ windows, out int }

// flows is what memory holds of a queue: a window for each flow. One flow's backlog, however long,
// thus hides no other's messages.
type flows struct {
	queue store.Queue
	// divided is false for a mailbox that does not convert, which has one window for all and lends its oldest messages first.
	divided bool
	// scanned is the number up to which every flow of the queue is known. A window may be behind it.
	scanned uint64
	byKey   map[flowKey]*window
	senders map[string]*senderLoad
	// turns lists the windows, and first the one that has waited longest for its turn.
	turns []*window
	// lent holds the numbers that are out. Nothing but their borrower may move them.
	lent map[uint64]struct{}
	// first is the flow that was seen first, and mixed says that there has been another since.
	first flowKey
	mixed bool
	// numbers is its own part of inNode, and own that of ofKind.
	numbers atomic.Int64
	inNode  *windowLoad
	own     windowCount
	ofKind  *windowCount
}

func newFlows(queue store.Queue, divided bool, inNode *windowLoad) *flows {
	f := &flows{queue: queue, divided: divided, inNode: inNode, byKey: map[flowKey]*window{}, senders: map[string]*senderLoad{}, lent: map[uint64]struct{}{}}
	f.ofKind = &inNode.ofRoutes
	if f.isUpToParties() {
		f.ofKind = &inNode.ofParties
	}
	if !divided {
		f.open(flowKey{}, 0)
	}
	return f
}

// forget gives back the share of a queue that leaves memory.
func (f *flows) forget() {
	f.ofKind.windows.Add(-f.own.windows.Swap(0))
	f.ofKind.queues.Add(-f.own.queues.Swap(0))
	f.inNode.numbers.Add(-f.numbers.Swap(0))
}

func (f *flows) countWindows(more int64) {
	var several int64
	if f.own.windows.Add(more) > 1 {
		several = 1
	}
	f.ofKind.windows.Add(more)
	f.ofKind.queues.Add(several - f.own.queues.Swap(several))
}

// isCrowded reports whether the node's windows hold so much that each may have only a little. Mailboxes and
// subscriptions, whose number is up to parties, give way first. So they cannot take from a route's link its reach past a run of bad messages.
func (f *flows) isCrowded() bool {
	held := f.inNode.numbers.Load()
	return held >= 2*manyNumbers || held >= manyNumbers && f.isUpToParties()
}

func (f *flows) isUpToParties() bool {
	kind, _ := splitQueue(f.queue)
	return kind == Mailbox || isConsumerLink(string(f.queue))
}

// room is how many more windows the queue may have. It can be negative.
func (f *flows) room() int {
	most := maxFlows
	if f.ofKind.windows.Load() >= manyFlows {
		part := manyFlows / 2 / max(f.ofKind.queues.Load(), 1)
		most = min(max(int(part), fewFlows), maxFlows)
	}
	return most - len(f.turns)
}

// whole returns the one window of a queue that is not divided.
func (f *flows) whole() *window { return f.turns[0] }

// open adds a window for a flow that has nothing up to a number.
func (f *flows) open(key flowKey, scanned uint64) *window {
	// The names may be part of one string with all the text of a record.
	key = flowKey{strings.Clone(key.from), strings.Clone(key.to)}
	if f.first == (flowKey{}) {
		f.first = key
	}
	f.mixed = f.mixed || key != f.first
	sender := f.senders[key.from]
	if sender == nil {
		sender = &senderLoad{}
		f.senders[key.from] = sender
	}
	sender.windows++
	f.countWindows(1)
	w := &window{flows: f, key: key, sender: sender, scanned: scanned, groups: map[string]*lane{}, behind: map[*lane]struct{}{}}
	f.byKey[key] = w
	f.turns = append(f.turns, w)
	return w
}

// closeEmpty forgets the flows that have no message, and that spare has no use for.
func (f *flows) closeEmpty(spare func(*window) bool) {
	f.turns = slices.DeleteFunc(f.turns, func(w *window) bool {
		if !w.isEmpty() || spare(w) {
			return false
		}
		delete(f.byKey, w.key)
		w.sender.windows--
		f.countWindows(-1)
		if w.sender.windows == 0 {
			delete(f.senders, w.key.from)
		}
		return true
	})
}

// served sends a window to the back of the line, and its sender's others just before it. So a sender
// with many recipients gets no more turns than one with a single recipient.
func (f *flows) served(w *window) {
	var siblings []*window
	f.turns = slices.DeleteFunc(f.turns, func(other *window) bool {
		if other.sender == w.sender && other != w {
			siblings = append(siblings, other)
		}
		return other.sender == w.sender
	})
	f.turns = append(append(f.turns, siblings...), w)
}

// keyOf returns the key of a record's window. A sender opens only as many windows as it leaves for
// others, and its further recipients share one. While that one is open it gets all new recipients,
// since a group that was in two windows would lose its order.
func (f *flows) keyOf(r store.Reader, raw store.RawRecord) (key flowKey) {
	if !f.divided {
		return key
	}
	key.from, key.to = r.PartiesOf(raw)
	if f.byKey[key] != nil {
		return key
	}
	rest, sender := flowKey{from: key.from}, f.senders[key.from]
	if f.byKey[rest] != nil || sender != nil && sender.windows >= f.room() {
		return rest
	}
	return key
}

// windowOf returns the window for a record that was lent before the queue is read. It opens one if need be.
func (f *flows) windowOf(r store.Reader, raw store.RawRecord) *window {
	key := f.keyOf(r, raw)
	if w := f.byKey[key]; w != nil {
		return w
	}
	return f.open(key, 0)
}

// canDiscover reports whether reading on may show another flow.
func (f *flows) canDiscover(tail uint64) bool { return f.scanned < tail && f.room() > 0 }

// readAfter reads one step of the queue, for every window that has come as far and has room.
func (f *flows) readAfter(r store.Reader, after, tail uint64) {
	full, read, through := map[*window]bool{}, 0, tail
	for number, raw := range r.Unsettled(f.queue, after+1) {
		read++
		key := f.keyOf(r, raw)
		w := f.byKey[key]
		isNew := w == nil && number > f.scanned
		if read > scanStep || isNew && f.room() <= 0 {
			through = number - 1
			break
		}
		if isNew {
			w = f.open(key, number-1)
		}
		switch {
		case w == nil || w.scanned < after || w.scanned >= number || full[w]:
		case w.isFull():
			w.scanned, full[w] = number-1, true
		default:
			w.sort(number, r.LaneOf(raw))
		}
	}
	f.scanned = max(f.scanned, through)
	for _, w := range f.turns {
		if w.scanned >= after && !full[w] {
			w.scanned = max(w.scanned, through)
		}
	}
}
