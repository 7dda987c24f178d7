package as4

import (
	"context"
	"sync"

	"github.com/relay/relay/internal/memory"
)

// The signals that wait to be sent in requests of their own share so many places. A large one takes several.
const (
	callbackPlaces = 4096
	bytesPerPlace  = 8 << 10
)

// A callback may wait until ctx ends, and go on calling until calls does.
type callback func(ctx, calls context.Context)

// callbacks are those of all partners, none of which can take the room or the connections of the others.
type callbacks struct {
	places *memory.Pool
	due    chan callback

	// calling keeps each partner's to its concurrency.
	calling partnerSlots
}

func newCallbacks() *callbacks {
	return &callbacks{places: memory.NewShares(callbackPlaces), due: make(chan callback, callbackPlaces)}
}

// Run sends callbacks until ctx ends, and returns once those under way have ended.
func (c *callbacks) Run(ctx, calls context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case call := <-c.due:
			running.Go(func() { call(ctx, calls) })
		}
	}
}

// later reports whether there was room for a callback that holds size bytes. One that is lost is made up
// for when its message comes again.
func (c *callbacks) later(p *Partner, size int, call callback) bool {
	room := c.places.Empty(p.Name)
	if !room.Resize(int64(1 + size/bytesPerPlace)) {
		room.Release()
		return false
	}
	c.due <- func(ctx, calls context.Context) {
		defer room.Release()
		call(ctx, calls)
	}
	return true
}
