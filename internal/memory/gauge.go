package memory

import (
	"context"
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

// A gauge adds up what is claimed from all the pools of a budget.
type gauge struct {
	claimed atomic.Int64
	moved   chan struct{}
}

func (g *gauge) newPool(l limits) *Pool {
	p := newPool(l)
	p.gauge = g
	return p
}

// MakeRoom has the journal's cache give way to what is claimed beyond the usual, until ctx ends.
func (b *Budget) MakeRoom(ctx context.Context, cutCache func(bytes int64)) {
	var cut int64
	var giveBack <-chan time.Time
	for {
		least := cut
		select {
		case <-b.gauge.moved:
		case <-giveBack:
			least, giveBack = 0, nil
		case <-ctx.Done():
			return
		}
		if wanted := max(b.gauge.claimed.Load()-besideCache, least); wanted != cut {
			cut = wanted
			cutCache(cut)
		}
		if cut > 0 && giveBack == nil {
			giveBack = time.After(cacheReturnsAfter)
		}
	}
}

// add does nothing without a gauge.
func (g *gauge) add(bytes int64) {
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
