package as4

import (
	"context"
	"sync"

	"github.com/relay/relay/internal/memory"
)

// The signals that are to be sent in requests of their own have so many places. A large one takes several.
const (
	duePlaces     = 4096
	waitingPlaces = 4096
	sparePlaces   = 1024
	bytesPerPlace = 8 << 10
)

// A callback may wait until ctx ends, and go on calling until calls does.
type callback func(ctx, calls context.Context)

// callbacks are those of all partners, none of which can take the room or the connections of the others.
type callbacks struct {
	// due is for signals that wait only for a connection, and waiting for those that wait for a recipient.
	// Partners share both.
	due, waiting *memory.Pool
	// spare takes over from waiting. Recipients share it, so that one who does not read leaves room for the others.
	spare  *memory.Pool
	queued chan callback

	// calling keeps each partner's to its concurrency.
	calling partnerSlots
}

func newCallbacks() *callbacks {
	return &callbacks{
		due: memory.NewShares(duePlaces), waiting: memory.NewShares(waitingPlaces), spare: memory.NewShares(sparePlaces),
		queued: make(chan callback, duePlaces+waitingPlaces+sparePlaces),
	}
}

// Run sends callbacks until ctx ends, and returns once those under way have ended.
func (c *callbacks) Run(ctx, calls context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case call := <-c.queued:
			running.Go(func() { call(ctx, calls) })
		}
	}
}

// roomFor returns the places for a receipt, or nil if there are none.
func (c *callbacks) roomFor(owed *debt, isDue bool) *memory.Claim {
	partner, places := owed.partner.Name, int64(1+owed.size()/bytesPerPlace)
	if isDue {
		return claim(c.due, partner, places)
	}
	if room := claim(c.waiting, partner, places); room != nil {
		return room
	}
	return claim(c.spare, partner+"\x00"+owed.recipient, places)
}

func claim(pool *memory.Pool, holder string, places int64) *memory.Claim {
	room := pool.Empty(holder)
	if !room.Resize(places) {
		room.Release()
		return nil
	}
	return room
}

// later reports whether there was room for a receipt's callback. One that is lost is made up
// for when its message comes again.
func (c *callbacks) later(owed *debt, isDue bool, call callback) bool {
	room := c.roomFor(owed, isDue)
	if room == nil {
		return false
	}
	c.queued <- func(ctx, calls context.Context) {
		defer room.Release()
		call(ctx, calls)
	}
	return true
}
