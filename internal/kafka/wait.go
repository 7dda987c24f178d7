package kafka

import (
	"context"
	"time"

	"github.com/relay/relay/internal/wake"
)

// sleep waits for d, or fails when ctx ends.
func sleep(ctx context.Context, d time.Duration) error {
	wake.Sleep(ctx, d, nil)
	return ctx.Err()
}

// doubling is the wait after so many failures, counted from 1.
func doubling(first, longest time.Duration, failures int) time.Duration {
	return min(first<<min(max(failures-1, 0), 16), longest)
}

// outlasting returns a context that ends grace after ctx does, so that work under way can finish.
func outlasting(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = sleep(longer, grace)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}
