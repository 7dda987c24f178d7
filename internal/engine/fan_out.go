package engine

import (
	"cmp"
	"context"

	"github.com/relay/relay/internal/memory"
)

// mostCopies is about how many copies one change can make.
const mostCopies = maxFanOut / copyOverhead

// awaitFanOut waits until the writer has few copies to make for a request's sender, source or peer. The writer
// serves requests as they come, so everybody would otherwise wait for the copies of all that one sender has under way.
// The caller releases the claim once its change is made.
func (e *Engine) awaitFanOut(ctx context.Context, arrivals []arrival) (*memory.Claim, error) {
	rules, copies := e.rules(), 0
	for i := range arrivals {
		copies += len(rules.audienceOf(&arrivals[i].record))
	}
	if copies == 0 {
		return nil, nil
	}
	first := &arrivals[0]
	claim, err := e.fanOut.Claim(ctx, cmp.Or(first.name, first.record.Envelope.From), int64(min(copies, mostCopies)))
	if err != nil {
		return nil, unavailable(ctx.Err())
	}
	return claim, nil
}
