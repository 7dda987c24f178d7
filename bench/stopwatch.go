package main

import (
	"errors"
	"sync"
	"time"
)

// A stopwatch times messages from sending to arrival. A nil one does nothing.
type stopwatch struct {
	// from is when the warm-up ends.
	from time.Time

	mu           sync.Mutex
	started      map[string]time.Time
	milliseconds []float64
}

func newStopwatch(warmUp time.Duration) *stopwatch {
	return &stopwatch{from: time.Now().Add(warmUp), started: map[string]time.Time{}}
}

func (s *stopwatch) start(id string, at time.Time) {
	if s == nil || at.Before(s.from) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started[id] = at
}

func (s *stopwatch) stop(id string) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, ok := s.started[id]; ok {
		delete(s.started, id)
		s.milliseconds = append(s.milliseconds, time.Since(at).Seconds()*1000)
	}
}

func (s *stopwatch) figures() (figures, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.milliseconds) == 0 {
		return nil, errors.New("no message was timed; raise -duration")
	}
	return figures{medianTime: median(s.milliseconds), p99Time: quantile(s.milliseconds, 0.99)}, nil
}
