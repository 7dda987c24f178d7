package link

import "time"

const (
	// lineDelay is how long a message may have to wait for bytes that were sent before it.
	lineDelay = 500 * time.Millisecond
	// An unknown line is taken for a slow one, and so is one that has carried nothing large for a while.
	firstWindow, minWindow, maxWindow = 256 << 10, 32 << 10, 32 << 20
	lineMemory                        = 10 * time.Second
)

// A Line learns how many bytes the way to a far end carries within lineDelay. The zero value is ready
// for use by one goroutine.
type Line struct {
	window    int64
	learnedAt time.Time
	// quickest is the shortest crossing so far: the part of each that distance takes, and not size.
	quickest time.Duration
	crossed  bool
}

// Window is how many bytes may be on their way before no fragment is added.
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
	if delay > lineDelay {
		window = min(window, fits)
	} else {
		window = max(window, min(fits, 2*window))
	}
	l.window, l.learnedAt = min(max(window, minWindow), maxWindow), time.Now()
}
