package engine

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// Timers fire in steps, the oldest first. This file keeps one sender's flood of them from putting off everyone's retries and expiries.

const (
	maxTimersAtOnce = 128
	// freshFor is how long after its time a timer may pass older ones.
	freshFor = time.Second
	// floodFrom is how many timers of a step make a flood, and freshOfFlood how many of a flood may pass in one step.
	floodFrom, freshOfFlood = maxTimersAtOnce / 4, 8
	// maxTimersRead bounds the search for the timers that are no part of a flood.
	maxTimersRead = 4096
	// commitLag is for a timer that is due at once. It can be read only when its change has been written.
	commitLag = 100 * time.Millisecond
)

// A timerSeries is one sender's timers of one kind.
type timerSeries struct {
	sender string
	kind   store.TimerKind
}

func seriesOf(timer store.Timer) timerSeries {
	// A Ref and a Lane both begin with their sender.
	return timerSeries{store.ParseRef(timer.Subject).From, timer.Kind}
}

func countSeries(timers []store.Timer) map[timerSeries]int {
	counts := map[timerSeries]int{}
	for _, timer := range timers {
		counts[seriesOf(timer)]++
	}
	return counts
}

// oldestTimers returns one step of those that are due, and the time of the next.
func oldestTimers(r store.Reader, from, now store.Time) (timers []store.Timer, next store.Time) {
	for timer := range r.Timers(from) {
		if timer.Due > now || len(timers) == maxTimersAtOnce {
			return timers, timer.Due
		}
		timers = append(timers, timer)
	}
	return timers, never
}

// freshTimers returns one step of those that have just fallen due, passing over most of the floods that
// fill the oldest step. It also returns where the next search is to begin.
func freshTimers(r store.Reader, from, now store.Time, oldest []store.Timer) (timers []store.Timer, next store.Time) {
	late, taken, read := countSeries(oldest), map[timerSeries]int{}, 0
	next = now.Add(-commitLag)
	for timer := range r.Timers(max(from, now.Add(-freshFor))) {
		read++
		switch series := seriesOf(timer); {
		case timer.Due > now || len(timers) == maxTimersAtOnce:
			return timers, min(next, timer.Due)
		case read > maxTimersRead:
			// A flood may be due at one instant, so the rest of this one is passed over.
			return timers, min(next, timer.Due+1)
		case late[series] < floodFrom || taken[series] < freshOfFlood:
			taken[series]++
			timers = append(timers, timer)
		}
	}
	return timers, next
}

// putFewFirst sorts a step by the length of each timer's series, since the first can use up what the step may move.
func putFewFirst(timers []store.Timer) {
	counts := countSeries(timers)
	slices.SortStableFunc(timers, func(a, b store.Timer) int { return counts[seriesOf(a)] - counts[seriesOf(b)] })
}
