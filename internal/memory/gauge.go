package memory

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"
)

const (
	// gaugeStep is by how much the claims have to change before that is acted on.
	gaugeStep = 8 << 20
	// besideCache is how much of the budget fits in the node's memory beside the journal's whole cache.
	besideCache = 80 << 20
	// cacheReturnsAfter keeps the cache from filling again between two bursts.
	cacheReturnsAfter = 5 * time.Second
)

// A Gauge adds up what is claimed from all the pools of a budget.
type Gauge struct {
	claimed atomic.Int64
	moved   chan struct{}
}

// NewGauge belongs before the budget's first claim.
func NewGauge(budget Budget) *Gauge {
	g := &Gauge{moved: make(chan struct{}, 1)}
	for _, field := range reflect.ValueOf(budget).Fields() {
		field.Interface().(*Pool).gauge = g
	}
	return g
}

// MakeRoom has the journal's cache give way to what is claimed beyond the usual, until ctx ends.
func (g *Gauge) MakeRoom(ctx context.Context, cutCache func(bytes int64)) {
	var cut int64
	var giveBack <-chan time.Time
	for {
		least := cut
		select {
		case <-g.moved:
		case <-giveBack:
			least, giveBack = 0, nil
		case <-ctx.Done():
			return
		}
		if wanted := max(g.claimed.Load()-besideCache, least); wanted != cut {
			cut = wanted
			cutCache(cut)
		}
		if cut > 0 && giveBack == nil {
			giveBack = time.After(cacheReturnsAfter)
		}
	}
}

// add does nothing without a gauge.
func (g *Gauge) add(bytes int64) {
	if g == nil {
		return
	}
	after := g.claimed.Add(bytes)
	if after/gaugeStep == (after-bytes)/gaugeStep {
		return
	}
	select {
	case g.moved <- struct{}{}:
	default:
	}
}
