package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// While a peer names a flow as full, the stream parks that flow's messages, and each of their lanes becomes
// a waiter. One timer for the link wakes the waiters for which there is room again, a portion at a time.

const (
	// roomRecheck is the timer's interval, and wakePause its interval while it finds some to wake.
	roomRecheck, wakePause = time.Second, 10 * time.Millisecond
	// wakePortion is how many waiters are woken at once, and wakePerFlow how many of them are one flow's.
	wakePortion, wakePerFlow = 256, 64
	// wakeFlows is how many flows are looked at at once. A sender that is held back may have any number.
	wakeFlows = 1024
)

func (p *peerRoom) HoldBack(full []link.Flow) {
	full = slices.Sorted(slices.Values(full[:min(len(full), link.MaxFull)]))
	p.heldBack.Store(&full)
}

// isHeldBack reports whether the peer has no room for a flow, or with an empty from for a recipient.
func (p *peerRoom) isHeldBack(from, to string) bool {
	full := p.heldBack.Load()
	if full == nil || len(*full) == 0 {
		return false
	}
	_, flow := slices.BinarySearch(*full, link.FlowOf(from, to))
	_, recipient := slices.BinarySearch(*full, link.FlowOf("", to))
	_, sender := slices.BinarySearch(*full, link.FlowOf(from, ""))
	return flow || recipient || sender
}

// lacking returns why a message is held back, or nil.
func (p *peerRoom) lacking(e *hop.Envelope) *hop.Error {
	if !p.isHeldBack(e.From, e.To) {
		return nil
	}
	_, peer := splitQueue(store.Queue(p.link.name))
	return hop.Errorf(hop.QuotaExceeded, "peer %q has no room for messages from %q to %q", peer, e.From, e.To)
}

// whyWaiting returns what room a message lacks at the peer, or nil.
func (p *peerRoom) whyWaiting(e *hop.Envelope) *hop.Error {
	if why := p.lacking(e); why != nil || p.far.Load().fits(e, 0) {
		return why
	}
	return p.errNoSpace(e)
}

// waitsForRoom reports whether a parked record is held back, or waits for a reload, its turn or the siding, and if so makes a waiter of its lane.
func (c *change) waitsForRoom(record *store.Record) bool {
	route, e := c.rules.routeOf(record), &record.Envelope
	if route == nil || route.Kind != PeerLink {
		return false
	}
	queue := route.queue(e.To)
	room := c.engine.roomOf(queue)
	if room == nil {
		return false
	}
	large := c.engine.sidings.turnsAway(queue, record, room.far.Load())
	// What the peer may have already must reach it, since the reload waits for just that.
	leaving := record.SentTo == "" && room.isLeaving(e.To)
	if !large && !room.isHeldBack(e.From, e.To) && !leaving && !room.waitsForTurn(record) {
		return false
	}
	tied := !c.rules.match(e.To).leadsToPeer(route.Name)
	c.PutWaiter(queue, store.Waiter{To: e.To, Tied: tied, Large: large, From: e.From, Position: record.Position, Lane: record.Lane()})
	c.recheckRoom(queue)
	return true
}

// recheckRoom sets a round time, which gives a link one timer however many lanes ask for it.
func (c *change) recheckRoom(queue store.Queue) {
	c.setTimer(store.At(c.now.Time().Truncate(roomRecheck).Add(roomRecheck)), store.RoomTimer, string(queue))
}

// wakeWaiters stirs a portion of the lanes that have room again, or no longer go to the peer.
func (c *change) wakeWaiters(queue store.Queue) {
	_, peer := splitQueue(queue)
	room := c.engine.roomOf(queue)
	gone := room == nil || !c.rules.hasPeer(peer)
	// A whole backlog that went back at once would be in the way of all other flows.
	keepsUp := !gone && room.read.Load() >= room.wokenBehind
	var cursor store.WaiterCursor
	if keepsUp {
		// Going on where the last portion ended gives every flow its turn.
		cursor, room.wakeFrom = room.wakeFrom, store.WaiterCursor{}
		room.turns.released = nil
	}
	woken, anyWaiter, atEnd := 0, cursor != store.WaiterCursor{}, false
	for flows := 0; woken < wakePortion && (flows < wakeFlows || !keepsUp); flows++ {
		waiters := c.waitersOfFlow(queue, cursor)
		atEnd = len(waiters) == 0
		if atEnd {
			break
		}
		w := waiters[0]
		anyWaiter, cursor = true, w.BeyondFlow()
		switch rerouted := !w.Tied && !c.rules.match(w.To).leadsToPeer(peer); {
		case gone || rerouted:
		case !keepsUp || room.isHeldBack("", w.To):
			cursor = w.BeyondRecipient()
			continue
		case room.isHeldBack(w.From, w.To), w.Large && c.engine.sidings.isFullFor(queue, w.From):
			continue
		}
		for _, waiter := range waiters {
			c.DeleteWaiter(queue, waiter)
			c.stir(waiter.Lane)
		}
		woken += len(waiters)
	}
	if woken > 0 && !gone {
		room.wokenBehind = c.Count(queue.Tail())
	}
	if keepsUp && !atEnd {
		room.wakeFrom = cursor
	}
	switch {
	case woken > 0 || !atEnd:
		c.setTimer(store.At(c.now.Time().Truncate(wakePause).Add(wakePause)), store.RoomTimer, string(queue))
	case anyWaiter:
		c.recheckRoom(queue)
	}
}

// waitersOfFlow returns the first waiters from a place on, all of one flow.
func (c *change) waitersOfFlow(queue store.Queue, from store.WaiterCursor) (waiters []store.Waiter) {
	for w := range c.Waiters(queue, from) {
		if len(waiters) == wakePerFlow || len(waiters) > 0 && w.BeyondFlow() != waiters[0].BeyondFlow() {
			break
		}
		waiters = append(waiters, w)
	}
	return waiters
}

// countWaitingForRoom adds the messages that are held back to a link's backlog, and shows it as down for them.
func (e *Engine) countWaitingForRoom(r store.Reader, queue store.Queue, status *LinkStatus) {
	room, counted := e.roomOf(queue), map[store.Lane]bool{}
	for w := range r.Waiters(queue, store.WaiterCursor{}) {
		if room == nil || len(counted) == maxCounted {
			return
		}
		hold, again := r.Hold(w.Lane), counted[w.Lane]
		counted[w.Lane] = true
		if again || hold == nil || hold.Parked == 0 {
			continue
		}
		status.Backlog += uint64(hold.Parked)
		status.Oldest = earlier(status.Oldest, hold.Since.Time())
		if status.Health != Up {
			continue
		}
		if why := room.lacking(&hop.Envelope{From: w.From, To: w.To}); why != nil {
			status.Health, status.Since, status.LastError = Down, hold.Since.Time(), fmt.Sprintf("%v; others go on", why)
		}
	}
}
