package engine

import (
	"math"
	"time"

	"github.com/relay/relay/internal/store"
)

// A missing number may have more messages waiting for it than one change can move, so a group is released in steps.
// An unnumbered message that comes meanwhile is a follower: it waits in the group too. All that waits has the
// position of its arrival, so the order is the one that a release in a single step would have given.

// longestRelease is far longer than a group waits for the timer of its next step.
const longestRelease = 10 * time.Minute

// noteEarlierReleases is for a start. Any group in which something waits may have been in the middle of its release.
func (e *Engine) noteEarlierReleases(r store.Reader) {
	for range r.Gaps("") {
		e.releasingUntil = store.At(e.now()).Add(longestRelease)
		return
	}
}

// isReleasing reports whether a group has messages that wait only for the timer that releases them.
func (c *change) isReleasing(lane store.Lane, g *store.Group) bool {
	return g.Waiting > 0 && (c.firstWaitingFrom(lane, g.Next()) == g.Next() || c.firstWaitingFrom(lane, store.Followers) != 0)
}

// firstWaitingFrom returns the lowest number of a place in a group, from a number on. It is zero if there is none.
func (c *change) firstWaitingFrom(lane store.Lane, from uint64) uint64 {
	for number := range c.Waiting(lane, from) {
		return number
	}
	return 0
}

// follow has a message that needs no turn wait for its group's release. It reports false if there is no release.
func (c *change) follow(m message) bool {
	if m.Envelope.Group == "" || c.now > c.engine.releasingUntil {
		return false
	}
	g := c.numberedGroup(m.Lane())
	if !c.isReleasing(g.lane, g.Group) {
		return false
	}
	g.Waiting++
	m.Position = c.Add(store.Positions, 1)
	c.keepWaiting(g, m, store.Followers+m.Position)
	c.saveGroup(g)
	return true
}

// releaseWaiting queues the waiting messages whose turn has come, and leaves to a timer what is too
// much for one change. It reports whether it got to the end.
func (c *change) releaseWaiting(g numberedGroup) bool {
	if g.Waiting == 0 {
		return true
	}
	for number, raw := range c.Waiting(g.lane, store.Followers) {
		if !c.releaseNumbers(g, number-store.Followers) || !c.mayRelease(g, raw) {
			return false
		}
		g.Waiting--
		c.endWaiting(c.load(c.Decode(raw)))
	}
	return c.releaseNumbers(g, math.MaxUint64)
}

// releaseNumbers goes on until a number is missing, or arrived after a position. It reports whether it got so far.
func (c *change) releaseNumbers(g numberedGroup, position uint64) bool {
	for number, raw := range c.Waiting(g.lane, g.Next()) {
		if number != g.Next() {
			break
		}
		record := c.Decode(raw)
		if record.Position > position {
			break
		}
		if !c.mayRelease(g, raw) {
			return false
		}
		g.Release(c.now.Time())
		c.endWaiting(c.load(record))
		g.Position = record.Position
	}
	return true
}

// mayRelease reports whether the change can move one more record. If it cannot, it sets the timer of the group's next step.
func (c *change) mayRelease(g numberedGroup, raw store.RawRecord) bool {
	if c.sequenced.spend(c.Weight(raw)) {
		return true
	}
	c.setTimer(c.now, store.SequenceTimer, string(g.lane))
	c.engine.releasingUntil = c.now.Add(longestRelease)
	return false
}

// endWaiting queues a waiting message, or fails it if it has expired or has no route.
func (c *change) endWaiting(m message) {
	c.TakeOut(m.identity.Place)
	c.note(m, c.event(eventSequenced, nil))
	route, err := c.rules.wayOn(m.Record)
	if c.rules.expired(m.Record, c.now.Time()) {
		err = c.rules.errExpired(m.Record)
	}
	if err != nil {
		m.Position = c.Add(store.Positions, 1)
		c.fail(m, asError(err))
		return
	}
	c.enqueue(m, route)
}
