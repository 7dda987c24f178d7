package testkit

import (
	"context"
	"time"
)

// Await returns once reached reports true, or with the cause of ctx's end. It is
// for what happens in another process, where there is no event to wait on.
func Await(ctx context.Context, reached func() bool) error {
	for !reached() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}
