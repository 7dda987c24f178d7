package engine

import (
	"context"
	"sync"
	"time"

	"github.com/relay/relay/internal/wake"
)

// filterStep is about how long filters run before they rest.
const filterStep = 10 * time.Millisecond

// A filterPace keeps the filters of dry runs and of subscriptions that are behind to half a core together.
type filterPace struct {
	mu sync.Mutex
	// restedAt is when all the work so far has been followed by as much rest.
	restedAt time.Time
}

// rest follows work that has just ended. It lasts as long as that did, and longer while others work too.
func (p *filterPace) rest(ctx context.Context, worked time.Duration) {
	p.mu.Lock()
	if began := time.Now().Add(-worked); p.restedAt.Before(began) {
		p.restedAt = began
	}
	p.restedAt = p.restedAt.Add(2 * worked)
	pause := time.Until(p.restedAt)
	p.mu.Unlock()
	wake.Sleep(ctx, pause, nil)
}
