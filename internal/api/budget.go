package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/hop"
)

// batchBudget is how many bytes of one party's batches are in memory at once.
const batchBudget = 2 * maxBatchBytes

// budgets bounds the memory of batches. Each party has its own, so a slow one keeps only itself waiting.
type budgets struct {
	mu    sync.Mutex
	inUse map[string]*budget
}

type budget struct {
	bytes *semaphore.Weighted
	users int
}

// reserve waits, for at most patience, until the party has room for size bytes.
func (b *budgets) reserve(ctx context.Context, party string, size int64, patience time.Duration) (release func(), err error) {
	own := b.join(party)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if own.bytes.Acquire(ctx, size) != nil {
		b.leave(party, own)
		return nil, hop.Errorf(hop.QuotaExceeded, "too many of this sender's batches are under way; together they may have %d bytes", batchBudget)
	}
	return func() {
		own.bytes.Release(size)
		b.leave(party, own)
	}, nil
}

func (b *budgets) join(party string) *budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.inUse[party]
	if own == nil {
		if b.inUse == nil {
			b.inUse = map[string]*budget{}
		}
		own = &budget{bytes: semaphore.NewWeighted(batchBudget)}
		b.inUse[party] = own
	}
	own.users++
	return own
}

func (b *budgets) leave(party string, own *budget) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if own.users--; own.users == 0 {
		delete(b.inUse, party)
	}
}
