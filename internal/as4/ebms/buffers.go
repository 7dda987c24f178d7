package ebms

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/internal/link"
)

// Buffers bounds how many parts of over link.MaxInline bytes are whole in memory at once, as
// AES-GCM needs them. A buffer is held while a part moves from storage to storage, never while
// the network is waited for.
type Buffers struct{ slots *semaphore.Weighted }

// NewBuffers allows count buffers at once. Others wait their turn, for as long as their context lasts.
func NewBuffers(count int) *Buffers { return &Buffers{semaphore.NewWeighted(int64(count))} }

// with lends use a buffer, which it must not keep.
func (b *Buffers) with(ctx context.Context, size int64, use func([]byte) error) error {
	if size <= link.MaxInline {
		return use(make([]byte, size))
	}
	if b != nil {
		if err := b.slots.Acquire(ctx, 1); err != nil {
			return Errorf(Other, "too many large parts are under way").because(err)
		}
		defer b.slots.Release(1)
	}
	buffer, free, err := allocate(int(size))
	if err != nil {
		return Errorf(Other, "there is no memory for a part of %d bytes", size).because(err)
	}
	defer free()
	return use(buffer)
}
