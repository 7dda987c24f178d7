package host

import (
	"context"
	"slices"
	"sync"
)

// A pool lends descriptors to holders, which are any comparable values.
type pool struct {
	// kept of the size are only for holders that have none, so that those who hang cannot shut out one who does not.
	size, kept int

	mu      sync.Mutex
	used    int
	held    map[any]int
	waiting []*claim
}

type claim struct {
	holder  any
	count   int
	granted chan struct{}
}

func newPool(size, kept int) *pool { return &pool{size: size, kept: kept, held: map[any]int{}} }

// grant lends what a holder may have now. The caller holds the lock.
func (p *pool) grant(holder any, count int) bool {
	beyondFirsts := p.used - len(p.held)
	if p.used+count > p.size || p.kept > 0 && p.held[holder] > 0 && beyondFirsts+count > p.size-p.kept {
		return false
	}
	p.used += count
	p.held[holder] += count
	return true
}

func (p *pool) tryTake(holder any) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grant(holder, 1)
}

// take waits for descriptors until ctx ends.
func (p *pool) take(ctx context.Context, holder any, count int) error {
	p.mu.Lock()
	if p.grant(holder, count) {
		p.mu.Unlock()
		return nil
	}
	c := &claim{holder, count, make(chan struct{})}
	p.waiting = append(p.waiting, c)
	p.mu.Unlock()
	select {
	case <-c.granted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiting, c)
	if i < 0 {
		return nil // it was granted meanwhile
	}
	p.waiting = slices.Delete(p.waiting, i, i+1)
	return context.Cause(ctx)
}

// give returns one descriptor. Of those who wait, whoever holds the fewest goes first, and of them the earliest.
func (p *pool) give(holder any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used--
	p.held[holder]--
	if p.held[holder] == 0 {
		delete(p.held, holder)
	}
	for len(p.waiting) > 0 {
		next := slices.MinFunc(p.waiting, func(a, b *claim) int { return p.held[a.holder] - p.held[b.holder] })
		if !p.grant(next.holder, next.count) {
			return
		}
		p.waiting = slices.DeleteFunc(p.waiting, func(c *claim) bool { return c == next })
		close(next.granted)
	}
}

// crowded reports whether somebody waits, and there is nothing left even for a holder that has none.
func (p *pool) crowded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting) > 0 && p.used+p.waiting[0].count > p.size
}
