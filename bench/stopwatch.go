package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A stopwatch times messages from sending to arrival. It does nothing until it is running.
type stopwatch struct {
	running atomic.Bool

	mu           sync.Mutex
	started      map[string]time.Time
	milliseconds []float64
}

// latency times the messages of a paced load. Something must be entering them in its ledger as they arrive.
func (t *trial) latency(ctx context.Context, l load, nodes ...*node) (figures, error) {
	watch := &l.ledger.stopwatch
	err := l.during(ctx, func(ctx context.Context) error {
		if err := sleep(ctx, t.warmUp); err != nil {
			return err
		}
		watch.started = map[string]time.Time{}
		watch.running.Store(true)
		if err := t.profiled(ctx, func() error { return sleep(ctx, t.duration) }, nodes...); err != nil {
			return err
		}
		return awaitCount(ctx, watch.timed, 1, pollInterval)
	})
	if err != nil {
		return nil, err
	}
	if err := l.ledger.awaitAll(ctx); err != nil {
		return nil, err
	}
	return figures{medianTime: median(watch.times()), p99Time: quantile(watch.times(), 0.99)}, nil
}

func (s *stopwatch) start(id string, at time.Time) {
	if !s.running.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started[id] = at
}

func (s *stopwatch) stop(id string) {
	if !s.running.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, ok := s.started[id]; ok {
		delete(s.started, id)
		s.milliseconds = append(s.milliseconds, time.Since(at).Seconds()*1000)
	}
}

func (s *stopwatch) times() []float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.milliseconds)
}

func (s *stopwatch) timed() (float64, error) { return float64(len(s.times())), nil }
