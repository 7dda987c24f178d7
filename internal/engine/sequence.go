package engine

import (
	"fmt"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// A numberedGroup is a group that is being changed.
type numberedGroup struct {
	*store.Group
	lane  store.Lane
	terms *clause
}

func (c *change) numberedGroup(lane store.Lane) numberedGroup {
	from, to, _ := lane.Group()
	return numberedGroup{c.Group(lane), lane, c.rules.terms(from, to)}
}

// sequence queues a numbered message if its turn has come, and otherwise has it wait.
func (c *change) sequence(m message, route *Route) error {
	g, turn, err := c.arrive(m.Record)
	if err != nil {
		return err
	}
	c.join(g, m, route, turn)
	return nil
}

// arrive decides on a number without writing.
func (c *change) arrive(record *store.Record) (g numberedGroup, turn bool, err error) {
	e := &record.Envelope
	g = c.numberedGroup(record.Tenure.Lane(store.GroupLane(e.From, e.To, e.Group)))
	c.takePlace(g, e)
	taken := g.Waiting > 0 && c.Record(g.lane.Place(store.Waiting, e.Sequence)) != nil
	limits := g.terms.Sequencing
	releasing := c.isReleasing(g.lane, g.Group)
	if releasing {
		// The cap is on messages that wait for their sender. These wait for the node.
		limits.MaxWaiting = 0
	}
	turn, err = g.Arrive(ordering.Arrival{Sequence: e.Sequence, Last: e.Last, Taken: taken}, limits, c.now.Time())
	if turn && releasing {
		// Followers that came before it are still to be released, so it waits like an early number.
		g.Passed--
		g.Waiting++
		turn = false
	}
	return g, turn, err
}

func (c *change) join(g numberedGroup, m message, route *Route, turn bool) {
	m.Sequenced, m.Apart = true, false
	if g.Charge.Account == "" {
		g.Charge.Account = c.rules.idAccount(m.Record)
	}
	if turn {
		c.enqueue(m, route)
		g.Position = m.Position
		c.releaseWaiting(g)
	} else {
		m.Position = c.Add(store.Positions, 1)
		c.keepWaiting(g, m, m.Envelope.Sequence)
	}
	c.saveGroup(g)
}

func (c *change) keepWaiting(g numberedGroup, m message, number uint64) {
	m.identity.Place = g.lane.Place(store.Waiting, number)
	c.PutRecord(m.identity.Place, m.Record)
	c.PutIdentity(m.Ref(), m.identity)
}

// takeTurnInPlace gives a parked message its turn if that moves nothing. At the end of its group, where
// replace puts it, the unnumbered messages that were sent after it would be ahead.
func (c *change) takeTurnInPlace(m message) {
	if m.Apart {
		return
	}
	g, turn, err := c.arrive(m.Record)
	if err != nil || !turn || m.Position < g.Position {
		return
	}
	if c.isReleasing(g.lane, g.Group) {
		return
	}
	if g.Charge.Account == "" {
		g.Charge.Account = c.rules.idAccount(m.Record)
	}
	m.Sequenced = true
	g.Position = m.Position
	c.saveGroup(g)
}

func (c *change) saveGroup(g numberedGroup) {
	if deadline := g.GapDeadline(g.terms.Sequencing); !deadline.IsZero() && !g.Timed {
		g.Timed = true
		c.setTimer(store.At(deadline), store.GapTimer, string(g.lane))
	}
	c.PutGroup(g.lane, g.Group)
}

// reviewGroup fires a group's timers.
func (c *change) reviewGroup(timer store.Timer) {
	g := c.numberedGroup(store.Lane(timer.Subject))
	if g.Highest == 0 && g.Waiting == 0 || c.rules.away[groupOf(g.lane).To] {
		return
	}
	g.Timed = g.Timed && timer.Kind != store.GapTimer
	if c.releaseWaiting(g) && g.TimeOutGap(g.terms.Sequencing, c.now.Time()) {
		m := c.firstWaiting(g)
		c.markOverdue(m, hop.Errorf(hop.SequenceGap, "%s did not come within %s", missing(g.Next(), m.Envelope.Sequence), g.terms.Sequencing.GapTimeout))
		if g.terms.SkipGaps {
			c.skipGap(g, agreementActor)
		}
	}
	c.saveGroup(g)
}

func (c *change) firstWaiting(g numberedGroup) message {
	for _, raw := range c.Waiting(g.lane, g.Next()) {
		return c.load(c.Decode(raw))
	}
	c.Abort(fmt.Errorf("group %q counts %d waiting messages but has none", g.lane, g.Waiting))
	return message{}
}

// skipGap gives up on the numbers that the first waiting message waits for.
func (c *change) skipGap(g numberedGroup, actor string) {
	m := c.firstWaiting(g)
	if m.Envelope.Sequence > g.Next() {
		why := hop.Errorf(hop.SequenceGap, "%s skipped", missing(g.Next(), m.Envelope.Sequence))
		c.note(m, c.event(eventGapSkipped, why))
		c.PutIdentity(m.Ref(), m.identity)
		action := Action{From: m.Envelope.From, To: m.Envelope.To, Group: m.Envelope.Group, Detail: why.Detail}
		if actor == agreementActor {
			action.Owner = c.rules.actionOwner(m.Envelope.From, m.Via)
		}
		c.logAction(actor, "skip", action)
		g.Skip(m.Envelope.Sequence, c.now.Time())
	}
	c.releaseWaiting(g)
}

func missing(first, waiting uint64) string {
	if first+1 >= waiting {
		return fmt.Sprintf("number %d", first)
	}
	return fmt.Sprintf("numbers %d to %d", first, waiting-1)
}
