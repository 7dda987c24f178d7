package engine

import (
	"container/heap"
	"slices"

	"github.com/relay/relay/internal/store"
)

// Bounds on a window. It holds numbers, not records, so they are generous.
const (
	scanStep       = 1024
	maxReadyLanes  = 4096
	maxLaneNumbers = 4096
	maxNumbers     = 128 << 10
	// minLaneNumbers are a lane's however full the window is.
	minLaneNumbers = 32
)

// A window is the part of a queue that is known in memory, sorted into lanes. It reads ahead only
// when no lane is ready. A lane with too many messages falls behind and is read again later, so a
// busy group neither fills the window nor hides the groups after it.
type window struct {
	queue store.Queue
	// scanned is the number up to which the queue has been read.
	scanned uint64
	groups  map[string]*lane
	behind  map[*lane]struct{}
	ready   laneHeap
	numbers int
	// lent holds the numbers that are out. Nothing but their borrower may move them.
	lent map[uint64]struct{}
}

// A lane is a group's messages in a window, or one message without a group.
type lane struct {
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

func newWindow(queue store.Queue) window {
	return window{queue: queue, groups: map[string]*lane{}, behind: map[*lane]struct{}{}, lent: map[uint64]struct{}{}}
}

// lane returns the lane of a group, or a new one for an empty key.
func (w *window) lane(key []byte) *lane {
	l := w.groups[string(key)]
	if l == nil {
		if l = (&lane{key: string(key), index: -1}); len(key) > 0 {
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
	if held := len(l.numbers); held >= maxLaneNumbers || held >= minLaneNumbers && w.numbers >= maxNumbers {
		return false
	}
	l.numbers = append(l.numbers, number)
	w.numbers++
	w.offer(l)
	return true
}

func (w *window) shift(l *lane) {
	l.numbers = l.numbers[1:]
	w.numbers--
}

// readAhead reads one step beyond scanned.
func (w *window) readAhead(r store.Reader, tail uint64) {
	read := 0
	for number, raw := range r.Unsettled(w.queue, w.scanned+1) {
		if read++; read > scanStep {
			return
		}
		if _, lent := w.lent[number]; !lent {
			if l := w.lane(r.LaneOf(raw)); l.resume == 0 && !w.add(l, number) {
				l.resume, w.behind[l] = number, struct{}{}
			}
		}
		w.scanned = number
	}
	w.scanned = tail
}

// catchUp reads one step from a number on, for every lane that is behind from there or later.
func (w *window) catchUp(r store.Reader, from uint64) {
	full, read, through := map[*lane]bool{}, 0, w.scanned
	for number, raw := range r.Unsettled(w.queue, from) {
		if read++; read > scanStep || number > w.scanned {
			through = min(number-1, w.scanned)
			break
		}
		l := w.groups[string(r.LaneOf(raw))]
		if _, lent := w.lent[number]; lent || l == nil || l.resume < from || l.resume > number || full[l] {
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
	w.lent[p.number] = struct{}{}
}

// retire ends a loan whose record has left the queue or is settled.
func (w *window) retire(p *parcel) {
	delete(w.lent, p.number)
	p.lane.lent--
	w.offer(p.lane)
}

// takeBack ends a loan whose record is still to be delivered.
func (w *window) takeBack(p *parcel) {
	// What is still to be read would otherwise come twice.
	if l := p.lane; p.number <= w.scanned && (l.resume == 0 || p.number < l.resume) {
		i, _ := slices.BinarySearch(l.numbers, p.number)
		l.numbers = slices.Insert(l.numbers, i, p.number)
		w.numbers++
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
