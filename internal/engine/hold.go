package engine

import (
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A budget bounds the records that one change moves, since every sender waits for the writer.
type budget struct{ records, bytes int }

func (b *budget) isSpent() bool { return b.records >= 500 || b.bytes >= 4<<20 }

// spend reports whether there was anything left to spend.
func (b *budget) spend(size int) bool {
	if b.isSpent() {
		return false
	}
	b.records, b.bytes = b.records+1, b.bytes+size
	return true
}

// A heldLane is a lane's hold as one change sees it. A lane that is not held has one that is over.
type heldLane struct {
	store.Hold
	stored, changed, stirred bool
}

func (c *change) anyHeld() bool { return len(c.holds) > 0 || c.Count(store.HeldLanes) > 0 }

func (c *change) hold(lane store.Lane) *heldLane {
	h := c.holds[lane]
	if h == nil {
		h = &heldLane{Hold: store.Hold{Since: c.now}}
		if stored := c.Hold(lane); stored != nil {
			h.Hold, h.stored = *stored, true
		}
		if c.holds == nil {
			c.holds = map[store.Lane]*heldLane{}
		}
		c.holds[lane] = h
	}
	return h
}

// stir has a lane looked at, at the end of the change, for messages to release.
func (c *change) stir(lane store.Lane) *heldLane {
	h := c.hold(lane)
	if !h.stirred {
		h.stirred, h.changed = true, true
		c.stirred = append(c.stirred, lane)
	}
	return h
}

// park stores a message in its lane, where it may already be, and holds its group.
func (c *change) park(m message) { c.parkQuietly(m, c.stir(m.Lane())) }

func (c *change) parkQuietly(m message, h *heldLane) {
	if place := m.Lane().Place(store.Parked, m.Position); m.identity.Place != place {
		m.identity.Place, h.changed, h.Unjudged = place, true, m.Unjudged || h.Unjudged && h.Parked > 0
		if h.Park(m.Position); h.Parked == 1 || m.Position < h.Floor {
			h.Floor = m.Position
		}
	}
	if m.Dead {
		c.engine.sidings.giveUp(m.Lane(), m.Position)
	}
	failed := m.Dead || m.Failures > 0 || m.RetryAt != 0
	if failed || c.engine.sidings.parkedAt(m.Lane(), m.Position) != nil {
		h.ForPayload, h.changed = !failed, true
	}
	// The trail tells only of waiting behind a failure.
	follower := !failed && !m.Lent && !h.ForPayload
	if follower && !hasEvent(m.identity, eventParked) {
		c.note(m, c.event(eventParked, nil))
	}
	m.Eventful = true
	c.PutRecord(m.identity.Place, m.Record)
	c.PutIdentity(m.Ref(), m.identity)
}

func hasEvent(identity *store.Identity, name string) bool {
	return slices.ContainsFunc(identity.Events, func(e hop.Event) bool { return e.Event == name })
}

// unpark takes a message out of its lane other than by release.
func (c *change) unpark(m message) {
	c.engine.sidings.giveUp(m.Lane(), m.Position)
	c.TakeOut(m.identity.Place)
	c.stir(m.Lane()).Drop()
	m.identity.Place = store.Place{}
}

// leaveHold records that a message which may have been released is done with its queue.
func (c *change) leaveHold(record *store.Record) {
	if record.Eventful && c.anyHeld() && !c.hold(record.Lane()).Over() {
		c.stir(record.Lane()).Leave(record.Position)
	}
}

func (c *change) releaseHolds() {
	var step budget
	// Releasing can fail a message, whose notice stirs another lane.
	for i := 0; i < len(c.stirred); i++ {
		lane := c.stirred[i]
		h := c.holds[lane]
		if h.stirred = false; h.MayRelease() && !c.release(lane, h, &step) {
			c.setTimer(c.now, store.RetryTimer, string(lane))
		}
	}
	for lane, h := range c.holds {
		if !h.changed || h.Over() && !h.stored {
			continue
		}
		c.PutHold(lane, &h.Hold)
		if h.Over() {
			c.Add(store.HeldLanes, -1)
		} else if !h.stored {
			c.Add(store.HeldLanes, 1)
		}
	}
}

// release sends a lane's first messages back to the tail of their queue. It returns false if the
// budget ran out before any went; otherwise settling those, or a timer, stirs the lane again.
func (c *change) release(lane store.Lane, h *heldLane, step *budget) bool {
	var out []uint64
	defer func() {
		if len(out) > 0 {
			h.Release(out, c.Count(store.Positions))
			h.Floor = out[len(out)-1] + 1
		}
	}()
	for position, raw := range c.Parked(lane, h.Floor) {
		if c.standsAside(lane, position) {
			break
		}
		record := c.Decode(raw)
		if record.Dead || c.rules.isAway(record) || c.mustWait(record) || c.wouldOvertake(record) || c.rules.isDiscarded(record) {
			break
		}
		if c.waitsForRoom(record) {
			break
		}
		if !step.spend(c.Weight(raw)) {
			return len(out) > 0
		}
		m := c.load(record)
		m.Lent, m.RetryAt = false, 0
		route, err := c.rules.wayOn(record)
		if err == nil && c.hasTimeAgain(record, route) {
			m.LastChance = nil
		}
		if record.LastChance != nil {
			err = record.LastChance
		}
		if err == nil && c.mustSequence(record, route) {
			c.takeTurnInPlace(m)
		}
		if err != nil || c.mustSequence(record, route) || record.Apart {
			// These change the lane, so they wait until nothing is out.
			if len(out) == 0 {
				c.replace(m, route, err)
			}
			break
		}
		c.publish(m)
		if route.Kind == topic {
			// It is settled or fails at once, and so is never out.
			c.unpark(m)
			c.putInQueue(m, route)
			if m.Dead {
				break
			}
			continue
		}
		if m.ReceiptDue != 0 {
			m.ReceiptDue = 0
			c.noteFailedAttempt(m, "no receipt has come")
		}
		c.TakeOut(m.identity.Place)
		c.putInQueue(m, route)
		// One that has failed, or may step aside, goes alone: its followers would only be parked again.
		out = append(out, position)
		if record.Failures > 0 || record.LeaseLimit == 1 || c.engine.sidings.mayStepAside(m.identity.Place.Queue(), record.Envelope.Size) {
			break
		}
	}
	return true
}

// mustWait reports whether a parked record's time has not come, and sets a timer for when it has.
func (c *change) mustWait(record *store.Record) bool {
	due := record.RetryAt
	if c.isBeingHandedOver(record) {
		due = c.now.Add(time.Second)
	}
	if due > c.now {
		c.setTimer(due, store.RetryTimer, string(record.Lane()))
	}
	return due > c.now
}

// replace sends a parked message that never had its place in a group to find one.
func (c *change) replace(m message, route *Route, err error) {
	var g numberedGroup
	var turn bool
	if err == nil && c.mustSequence(m.Record, route) {
		g, turn, err = c.arrive(m.Record)
	}
	if err != nil {
		c.fail(m, asError(err))
		return
	}
	c.unpark(m)
	if m.Apart = false; g.Group != nil {
		c.join(g, m, route, turn)
	} else {
		c.enqueue(m, route)
	}
}
