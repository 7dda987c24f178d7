package link

import "time"

const (
	// lineDelay is how long a message may have to wait for bytes that were sent before it.
	lineDelay = 500 * time.Millisecond
	// An unknown line is taken for a slow one, and so is one that has carried nothing large for a while.
	firstWindow, minWindow, maxWindow = 256 << 10, 32 << 10, 32 << 20
	lineMemory                        = 10 * time.Second
	// From fastWindow on, a line carries small messages faster than a queue could set them aside.
	fastWindow = 2 << 20
)

// A Line learns how many bytes the way to a far end carries within lineDelay. The zero value is ready
// for use by one goroutine.
type Line struct {
	window    int64
	learnedAt time.Time
	// quickest is the shortest crossing so far: the part of each that distance takes, and not size.
	quickest time.Duration
	crossed  bool
	// busyAt is when the line last kept bytes waiting. It is zero if it has been fast since.
	busyAt time.Time
}

// Window is how many bytes may be on their way before no more are added.
func (l *Line) Window() int64 {
	switch {
	case l.window == 0:
		return firstWindow
	case time.Since(l.learnedAt) > lineMemory:
		return min(l.window, firstWindow)
	}
	return l.window
}

// Portion is how much of a large payload goes at a time, and so the size above which one is large.
func (l *Line) Portion() int64 { return l.Window() / 2 }

// IsSlow reports whether the line has been found slow.
func (l *Line) IsSlow() bool { return !l.busyAt.IsZero() }

// Turn is how much one flow may send while others wait. It is zero unless the line is slow and busy.
func (l *Line) Turn() int64 {
	if time.Since(l.busyAt) > lineMemory {
		return 0
	}
	return l.window
}

// Crossed notes how long it took until so many bytes, which were on their way together, were confirmed.
func (l *Line) Crossed(bytes int64, took time.Duration) {
	if !l.crossed || took < l.quickest {
		l.quickest, l.crossed = took, true
	}
	window := l.Window()
	// The time that a few bytes take says nothing of the line's speed.
	if bytes < window/8 {
		return
	}
	delay := max(took-l.quickest, time.Millisecond)
	fits := bytes * int64(lineDelay) / int64(delay)
	// Once a sender keeps to the window, its bytes wait less long.
	if delay > lineDelay || delay > lineDelay/4 && l.Turn() > 0 {
		l.busyAt = time.Now()
	}
	if delay > lineDelay {
		window = min(window, fits)
	} else {
		window = max(window, min(fits, 2*window))
	}
	l.window, l.learnedAt = min(max(window, minWindow), maxWindow), time.Now()
	if l.window >= fastWindow {
		l.busyAt = time.Time{}
	}
}
