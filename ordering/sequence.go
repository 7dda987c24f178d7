package ordering

import (
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
)

// Limits are the terms of a numbered group. A zero field sets no limit.
type Limits struct {
	// MaxWaiting caps the messages that wait for a missing number.
	MaxWaiting int
	// GapTimeout is how long a number may be missing before that is reported.
	GapTimeout time.Duration
	// Idle closes a group in which nothing has arrived for so long, unless something waits.
	Idle time.Duration
	// Remember is how long a closed group goes on refusing. Make it at least as long as a sender
	// may retry: once the group is forgotten, its name starts again at 1.
	Remember time.Duration
}

// A Group is the state of one numbered group; the zero value is a new one. Its size is fixed:
// the caller keeps the waiting messages, by number.
type Group struct {
	// Passed is the number up to which all were released or skipped.
	Passed uint64
	// Highest is the highest number that has arrived, and Ended says that it was marked as the last.
	Highest uint64
	Ended   bool
	// Waiting counts the messages that have arrived and are not released.
	Waiting int
	// Active is when a message last arrived or was released.
	Active time.Time
	// GapSince is when the wait for Passed+1 began, and GapReported says that it has timed out.
	GapSince    time.Time
	GapReported bool
}

// An Arrival is a numbered message that is not a duplicate.
type Arrival struct {
	Sequence uint64
	Last     bool
	// Taken says that another message with this number is waiting.
	Taken bool
}

// Arrive decides on a message. If release is true the caller passes it on, and then calls Release
// for as long as the next number is among those waiting; otherwise the caller keeps it waiting.
// A refusal is a *hop.Error, and leaves the group as it was.
func (g *Group) Arrive(a Arrival, limits Limits, now time.Time) (release bool, err error) {
	state := *g
	if state.Forgotten(limits, now) {
		state = Group{}
	}
	if err := state.refusal(a, limits, now); err != nil {
		return false, err
	}
	*g = state
	g.Highest, g.Ended, g.Active = max(g.Highest, a.Sequence), g.Ended || a.Last, now
	if a.Sequence == g.Next() {
		g.pass(a.Sequence, now)
		return true, nil
	}
	if g.Waiting++; g.Waiting == 1 {
		g.GapSince = now
	}
	return false, nil
}

func (g *Group) refusal(a Arrival, limits Limits, now time.Time) error {
	switch {
	case a.Sequence == 0:
		return hop.Errorf(hop.InvalidEnvelope, "sequence numbers start at 1")
	case a.Sequence <= g.Passed || a.Taken:
		return hop.Errorf(hop.SequenceConflict, "number %d of this group was already used or skipped", a.Sequence)
	case g.Ended && a.Sequence > g.Highest:
		return hop.Errorf(hop.GroupClosed, "this group ended with number %d", g.Highest)
	case g.closed(limits, now):
		return hop.Errorf(hop.GroupClosed, "this group was closed at number %d, after %s without a message", g.Passed, limits.Idle)
	case a.Last && a.Sequence < g.Highest:
		return hop.Errorf(hop.SequenceConflict, "number %d cannot be the last: number %d has arrived", a.Sequence, g.Highest)
	case a.Sequence != g.Next() && limits.MaxWaiting > 0 && g.Waiting >= limits.MaxWaiting:
		return hop.Errorf(hop.GroupFull, "%d messages already wait for number %d; send that one first", g.Waiting, g.Next())
	}
	return nil
}

// Next is the number that the group releases next.
func (g *Group) Next() uint64 { return g.Passed + 1 }

// Release records that the waiting message numbered Next was passed on.
func (g *Group) Release(now time.Time) {
	g.Waiting--
	g.pass(g.Next(), now)
}

// Skip gives up on every number below lowestWaiting. They are refused from now on.
func (g *Group) Skip(lowestWaiting uint64, now time.Time) {
	if lowestWaiting > g.Next() {
		g.pass(lowestWaiting-1, now)
	}
}

func (g *Group) pass(number uint64, now time.Time) {
	g.Passed, g.Active = number, now
	g.GapSince, g.GapReported = time.Time{}, false
	if g.Waiting > 0 {
		g.GapSince = now
	}
}

// GapDeadline returns when the present gap times out. It is zero if none will.
func (g *Group) GapDeadline(limits Limits) time.Time {
	if g.Waiting == 0 || g.GapReported || limits.GapTimeout == 0 {
		return time.Time{}
	}
	return g.GapSince.Add(limits.GapTimeout)
}

// TimeOutGap reports, once for each gap, that its deadline has passed.
func (g *Group) TimeOutGap(limits Limits, now time.Time) bool {
	if deadline := g.GapDeadline(limits); deadline.IsZero() || now.Before(deadline) {
		return false
	}
	g.GapReported = true
	return true
}

// closed reports whether the group takes no more messages.
func (g *Group) closed(limits Limits, now time.Time) bool {
	at, closes := g.closesAt(limits)
	return closes && (g.Ended || !now.Before(at))
}

// Forgotten reports whether the group's state may be deleted. Refusals do not put this off.
func (g *Group) Forgotten(limits Limits, now time.Time) bool {
	at, closes := g.closesAt(limits)
	return closes && limits.Remember > 0 && now.Sub(at) >= limits.Remember
}

func (g *Group) closesAt(limits Limits) (at time.Time, closes bool) {
	switch {
	case g.Waiting > 0 || g.Passed == 0:
		return time.Time{}, false
	case g.Ended:
		return g.Active, true
	}
	return g.Active.Add(limits.Idle), limits.Idle > 0
}

// SequenceID is the id of a numbered message that has none. Different arguments give different ids.
func SequenceID(to, group string, sequence uint64) string {
	// Only the group can then hold a bare colon, so the id splits one way.
	return colonEscaper.Replace(to) + ":" + group + ":" + strconv.FormatUint(sequence, 10)
}

var colonEscaper = strings.NewReplacer("%", "%25", ":", "%3A")
