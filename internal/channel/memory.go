package channel

import (
	"context"
	"io"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// smallBody is what is read without a claim, being no more than a connection's own buffers.
	smallBody = 16 << 10
	// memoryPatience bounds the wait for room for a batch. It must end before a server's deadline for reading does.
	memoryPatience = 15 * time.Second
	// memoryRecheck is when a sender that has found no room asks again.
	memoryRecheck = 50 * time.Millisecond
)

// unlimited is the memory of an end that has no budget.
type unlimited struct{}

func (unlimited) Incoming(_ context.Context, size int64) (link.Claim, error) {
	return uncounted(size), nil
}
func (unlimited) Early(size int64) link.Claim       { return uncounted(size) }
func (unlimited) Outgoing(_, most int64) link.Claim { return uncounted(most) }

type uncounted int64

func (u uncounted) Size() int64     { return int64(u) }
func (uncounted) Resize(int64) bool { return true }
func (uncounted) Release()          {}

// claims are what a body holds of the node's memory.
type claims []link.Claim

func (c claims) release() {
	for _, claim := range c {
		claim.Release()
	}
}

// A source is a body that has yet to be read. Its length is negative if it is not known.
type source struct {
	io.Reader
	length int64
}

// readBody is Decode that waits for room once the head shows a batch. The caller releases the body's claims.
func readBody(ctx context.Context, from source, limits Limits, claim func(context.Context, *Batch, int64) (link.Claim, error)) (*Body, error) {
	d := newDecoder(from, limits)
	if err := d.begin(); err != nil {
		return nil, err
	}
	size := d.limits.Request
	if from.length >= 0 {
		size = min(size, from.length)
	}
	if batch := d.body.Batch; batch != nil && !batch.opens() && size > smallBody {
		patient, cancel := context.WithTimeout(ctx, memoryPatience)
		defer cancel()
		room, err := claim(patient, batch, size)
		if err != nil {
			return nil, err
		}
		d.body.claims = claims{room}
	}
	body, err := d.rest()
	if err != nil {
		d.body.claims.release()
	}
	return body, err
}

// claimPulled waits for room for a pulled batch. Those come in their order.
func (e *End) claimPulled(ctx context.Context, _ *Batch, size int64) (link.Claim, error) {
	return e.config.Memory.Incoming(ctx, size)
}

// claimPushed waits for room for a pushed batch. If one that came early took the peer's last room, the one
// that it waits for could not be read.
func (e *End) claimPushed(ctx context.Context, batch *Batch, size int64) (link.Claim, error) {
	for {
		moved := e.receiver.moved.Wait()
		mark, _, err := e.receiver.load()
		if err != nil {
			return nil, err
		}
		if !mark.isBehind(batch) {
			return e.config.Memory.Incoming(ctx, size)
		}
		if claim := e.config.Memory.Early(size); claim != nil {
			return claim, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, hop.Errorf(hop.QuotaExceeded, "there is no memory for batch %d until those before it have come", batch.Number)
		}
	}
}

// claim returns room in b for up to so many bytes, or nil. The sender then asks again soon.
func (s *sender) claim(b *outgoing, least, most int64) link.Claim {
	claim := s.Memory.Outgoing(min(least, most), most)
	if claim == nil {
		s.starved = true
		return nil
	}
	b.claims = append(b.claims, claim)
	return claim
}
