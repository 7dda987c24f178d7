package as4

import (
	"context"
	"sync"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/wake"
)

// partnerSlots limit something for each partner apart. The zero value is ready to use.
type partnerSlots struct {
	mu     sync.Mutex
	byName map[string]wake.Lock
}

// of returns a partner's slots. A reload that changes their count makes new ones.
func (s *partnerSlots) of(partner string, count int) wake.Lock {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = map[string]wake.Lock{}
	}
	if cap(s.byName[partner]) != count {
		s.byName[partner] = wake.NewSlots(count)
	}
	return s.byName[partner]
}

// partsAtOnce is how many parts the node works on at once. Compressing one takes over 1 MiB.
const partsAtOnce = 24

// partTurns share the work on parts among the partners.
type partTurns struct {
	all *memory.Pool
	// large limits a partner's large parts, so that they leave turns for its small ones.
	large partnerSlots
}

// take waits until a partner's part may be worked on. The partner may have largeParts large ones at once.
func (t *partTurns) take(ctx context.Context, partner string, size int64, largeParts int) (end func(), err error) {
	freeSlot := func() {}
	if size > link.MaxInline {
		slots := t.large.of(partner, largeParts)
		if err := slots.Acquire(ctx); err != nil {
			return nil, err
		}
		freeSlot = slots.Unlock
	}
	turn, err := t.all.Claim(ctx, partner, 1)
	if err != nil {
		freeSlot()
		return nil, err
	}
	return func() {
		turn.Release()
		freeSlot()
	}, nil
}
