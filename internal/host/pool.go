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
	byParty map[string]int
	waiting []*claim
	// sweeping says that a sweep is due.
	sweeping bool
}

// A partyHolder is a holder that also counts against a party, unless that is "".
type partyHolder struct {
	party string
	key   any
}

func partyOf(holder any) string {
	h, _ := holder.(partyHolder)
	return h.party
}

// partyShare is how many times what it leaves a party may hold.
const partyShare = 3

type claim struct {
	holder  any
	count   int
	granted chan struct{}
}

func newPool(size, kept int) *pool {
	return &pool{size: size, kept: kept, held: map[any]int{}, byParty: map[string]int{}}
}

// hasRoom reports whether a holder may have so many more now. The caller holds the lock.
func (p *pool) hasRoom(holder any, count int) bool {
	left := p.size - p.used - count
	if p.kept > 0 && p.held[holder] > 0 {
		beyondFirsts := p.used - len(p.held)
		left = min(left, p.size-p.kept-beyondFirsts-count)
	}
	return left >= 0 && p.byParty[partyOf(holder)] <= partyShare*left
}

// grant lends what a holder may have now. The caller holds the lock.
func (p *pool) grant(holder any, count int) bool {
	if !p.hasRoom(holder, count) {
		return false
	}
	p.count(holder, count)
	return true
}

func (p *pool) count(holder any, more int) {
	p.used += more
	p.held[holder] += more
	if p.held[holder] == 0 {
		delete(p.held, holder)
	}
	if party := partyOf(holder); party != "" {
		p.byParty[party] += more
		if p.byParty[party] == 0 {
			delete(p.byParty, party)
		}
	}
}

func (p *pool) tryTake(holder any) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grant(holder, 1)
}

// take waits for descriptors until ctx ends.
func (p *pool) take(ctx context.Context, holder any, count int) error {
	return p.await(ctx, p.ask(holder, count))
}

// ask returns nil if the descriptors are granted at once, and otherwise the claim that waits for them.
func (p *pool) ask(holder any, count int) *claim {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isSaving() && p.grant(holder, count) {
		return nil
	}
	c := &claim{holder, count, make(chan struct{})}
	p.waiting = append(p.waiting, c)
	p.planSweep()
	return c
}

// await waits for what ask has returned, until ctx ends.
func (p *pool) await(ctx context.Context, c *claim) error {
	if c == nil {
		return nil
	}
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
	p.serve()
	return context.Cause(ctx)
}

// give returns one descriptor.
func (p *pool) give(holder any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count(holder, -1)
	p.serve()
}

// isSaving reports whether too little is free for the earliest claim. Smaller ones must then wait too, or they could pass it for ever.
func (p *pool) isSaving() bool { return len(p.waiting) > 0 && p.used+p.waiting[0].count > p.size }

// serve grants what it can. Of those who wait, whoever holds the fewest goes first, and of them the earliest.
func (p *pool) serve() {
	for next := p.next(); next != nil; next = p.next() {
		p.count(next.holder, next.count)
		p.waiting = slices.DeleteFunc(p.waiting, func(c *claim) bool { return c == next })
		close(next.granted)
	}
}

// next returns the claim that is to be granted now, or nil.
func (p *pool) next() (first *claim) {
	if p.isSaving() {
		return nil
	}
	for _, c := range p.waiting {
		if (first == nil || p.held[c.holder] < p.held[first.holder]) && p.hasRoom(c.holder, c.count) {
			first = c
		}
	}
	return first
}
