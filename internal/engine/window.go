package engine

import (
	"container/heap"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// Bounds on a queue's windows together. They hold numbers, not records, so the bounds are generous.
const (
	scanStep       = 1024
	maxReadyLanes  = 4096
	maxLaneNumbers = 4096
	maxNumbers     = 128 << 10
	// minReadyLanes are a window's however many flows there are, and minLaneNumbers a lane's however full its window is.
	minReadyLanes  = 8
	minLaneNumbers = 32
	// Once all of the node's windows hold manyNumbers, each may have only fewReadyLanes of minLaneNumbers.
	manyNumbers   = 256 << 10
	fewReadyLanes = 64
)

// A window is the part of one flow that is known in memory, sorted into lanes. A lane with too many
// messages falls behind and is read again later, so a busy group neither fills the window nor hides
// the groups after it.
type window struct {
	flows  *flows
	key    flowKey
	sender *senderLoad
	// scanned is the number up to which the queue has been read for this flow.
	scanned uint64
	groups  map[string]*lane
	behind  map[*lane]struct{}
	ready   laneHeap
	// bench holds the lanes that were tried while the link was down, the longest waiting first.
	bench []*lane
	// numbers counts the messages that wait in its lanes, and out those that are lent.
	numbers, out int
	health       flowHealth
	denial       denial
	// notBefore is the earliest time for the flow's next call. No success brings it forward.
	notBefore time.Time
}

// A lane is a group's messages in a window, or one message without a group.
type lane struct {
	window  *window
	key     string
	numbers []uint64
	// resume is where reading goes on for a lane that is behind, and otherwise zero.
	resume uint64
	// lent counts its messages that are out. Only the take that opened the lane may have more.
	lent int
	open bool
	// floor puts off a lane that has had its turn: it ranks no earlier than this number.
	floor uint64
	rank  uint64
	index int
	// benched keeps the lane from being ready, and doubted is when its message last went unanswered.
	benched bool
	doubted store.Time
}

func (w *window) isFull() bool {
	most := maxReadyLanes
	if w.flows.isCrowded() {
		most = fewReadyLanes
	}
	return len(w.ready)+len(w.bench) >= max(most/len(w.flows.turns), minReadyLanes)
}

// count notes that so many more messages wait in its lanes.
func (w *window) count(more int) {
	w.numbers += more
	w.flows.numbers.Add(int64(more))
	w.flows.inNode.numbers.Add(int64(more))
}

func (w *window) waitUntil(at time.Time) {
	if at.After(w.notBefore) {
		w.notBefore = at
	}
}

func (w *window) isEmpty() bool {
	return w.numbers+w.out+len(w.behind)+len(w.bench) == 0 && w.scanned == w.flows.scanned
}

func (w *window) canReadAhead(tail uint64) bool {
	return !w.isFull() && (w.scanned < w.flows.scanned || w.flows.canDiscover(tail))
}

// shortKey returns the key of a group's lane in a window. A long name is hashed, since windows are bounded by count.
func shortKey(name []byte) []byte {
	const longest = 96
	if len(name) <= longest {
		return name
	}
	sum := sha256.Sum256(name)
	return sum[:]
}

// lane returns the lane of a group, or a new one for an empty name.
func (w *window) lane(name []byte) *lane {
	key := shortKey(name)
	l := w.groups[string(key)]
	if l == nil {
		l = &lane{window: w, key: string(key), index: -1}
		if len(key) > 0 {
			w.groups[l.key] = l
		}
	}
	return l
}

// offer makes a lane ready if it has anything to give, and drops it if it never will.
func (w *window) offer(l *lane) {
	switch {
	case l.index >= 0 || l.benched || l.lent > 0 && !l.open:
		return
	case len(l.numbers) > 0:
		l.rank = max(l.numbers[0], l.floor)
	case l.resume != 0:
		l.rank = max(l.resume, l.floor)
	default:
		if l.lent == 0 {
			delete(w.groups, l.key)
		}
		return
	}
	heap.Push(&w.ready, l)
}

// add reports whether the lane had room for the number.
func (w *window) add(l *lane, number uint64) bool {
	short := w.numbers >= maxNumbers/len(w.flows.turns) || w.flows.isCrowded()
	if held := len(l.numbers); held >= maxLaneNumbers || held >= minLaneNumbers && short {
		return false
	}
	l.numbers = append(l.numbers, number)
	w.count(1)
	w.offer(l)
	return true
}

func (w *window) shift(l *lane) {
	l.numbers = l.numbers[1:]
	w.count(-1)
}

// sort takes the flow's next record into its lane.
func (w *window) sort(number uint64, laneKey []byte) {
	w.scanned = number
	if _, lent := w.flows.lent[number]; lent {
		return
	}
	if l := w.lane(laneKey); l.resume == 0 && !w.add(l, number) {
		l.resume, w.behind[l] = number, struct{}{}
	}
}

func (w *window) unbench(count int) {
	for _, benched := range w.bench[:count] {
		benched.benched = false
		w.offer(benched)
	}
	w.bench = w.bench[count:]
}

// catchUp reads one step from a number on, for every lane that is behind from there or later.
func (w *window) catchUp(r store.Reader, from uint64) {
	full, read, through := map[*lane]bool{}, 0, w.scanned
	for number, raw := range r.Unsettled(w.flows.queue, from) {
		if read++; read > scanStep || number > w.scanned {
			through = min(number-1, w.scanned)
			break
		}
		l := w.groups[string(shortKey(r.LaneOf(raw)))]
		if _, lent := w.flows.lent[number]; lent || l == nil || l.resume < from || l.resume > number || full[l] {
			continue
		}
		if l.resume = number + 1; !w.add(l, number) {
			l.resume, full[l] = number, true
		}
	}
	for l := range w.behind {
		if l.resume >= from && !full[l] {
			if l.resume = max(l.resume, through+1); l.resume > w.scanned {
				l.resume = 0
				delete(w.behind, l)
			}
		}
	}
}

func (w *window) lend(p *parcel, l *lane) {
	p.lane = l
	l.lent++
	w.out++
	w.sender.out++
	w.flows.lent[p.number] = struct{}{}
}

// retire ends a loan whose record has left the queue or is settled.
func (w *window) retire(p *parcel) {
	delete(w.flows.lent, p.number)
	w.out--
	w.sender.out--
	p.lane.lent--
	w.offer(p.lane)
}

// takeBack ends a loan whose record is still to be delivered.
func (w *window) takeBack(p *parcel) {
	// What is still to be read would otherwise come twice.
	if l := p.lane; p.number <= w.scanned && (l.resume == 0 || p.number < l.resume) {
		i, _ := slices.BinarySearch(l.numbers, p.number)
		l.numbers = slices.Insert(l.numbers, i, p.number)
		w.count(1)
	}
	w.retire(p)
}

// laneHeap has the lane with the oldest message first.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].rank < h[j].rank }

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *laneHeap) Push(x any) {
	l := x.(*lane)
	l.index = len(*h)
	*h = append(*h, l)
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], l.index, *h = nil, -1, (*h)[:last]
	return l
}
