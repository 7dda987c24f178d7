package store

import (
	"iter"

	"github.com/relay/relay/ordering"
)

// A Hold is the state of a lane with parked messages.
type Hold struct {
	ordering.Hold
	Since Time
	// Floor is a position below which nothing is parked. It spares a walk over what was deleted.
	Floor uint64
	// Unjudged says that a parked record may be, so that subscriptions must not see its followers yet.
	Unjudged bool
	// ForPayload says that nothing has failed: the lane waits for a large payload to reach a peer.
	ForPayload bool
	// Resending says that a message was parked while it was being sent again, so that those sent after it must wait too.
	Resending bool
}

type storedHold struct {
	Since      Time     `cbor:"1,keyasint"`
	Parked     int      `cbor:"2,keyasint,omitempty"`
	First      uint64   `cbor:"3,keyasint,omitempty"`
	Out        []uint64 `cbor:"4,keyasint,omitempty"`
	Recall     uint64   `cbor:"5,keyasint,omitempty"`
	Horizon    uint64   `cbor:"6,keyasint,omitempty"`
	Floor      uint64   `cbor:"7,keyasint,omitempty"`
	Unjudged   bool     `cbor:"8,keyasint,omitempty"`
	ForPayload bool     `cbor:"9,keyasint,omitempty"`
	Resending  bool     `cbor:"10,keyasint,omitempty"`
}

func (s *storedHold) hold() *Hold {
	if s == nil {
		return nil
	}
	return &Hold{ordering.Hold{Parked: s.Parked, First: s.First, Out: s.Out, Recall: s.Recall, Horizon: s.Horizon}, s.Since, s.Floor, s.Unjudged, s.ForPayload, s.Resending}
}

func (l Lane) key(t table) key { return t.key().name(string(l)) }

// Hold returns a lane's hold, or nil.
func (r Reader) Hold(lane Lane) *Hold { return get[storedHold](r, lane.key(tableHolds)).hold() }

// Hold is Reader.Hold on the writer, where most lanes that are asked about are not held.
func (t Tx) Hold(lane Lane) *Hold { return probe[storedHold](t, lane.key(tableHolds)).hold() }

// PutHold stores a hold, or deletes one that is over.
func (t Tx) PutHold(lane Lane, h *Hold) {
	if h.Over() {
		t.tx.Delete(lane.key(tableHolds))
		return
	}
	put(t, lane.key(tableHolds), &storedHold{h.Since, h.Parked, h.First, h.Out, h.Recall, h.Horizon, h.Floor, h.Unjudged, h.ForPayload, h.Resending})
}

// Holds yields the holds beyond a lane.
func (r Reader) Holds(after Lane) iter.Seq2[Lane, *Hold] {
	return func(yield func(Lane, *Hold) bool) {
		for lane, stored := range named[Lane, storedHold](r, tableHolds.key(), after) {
			if !yield(lane, stored.hold()) {
				return
			}
		}
	}
}

// Place returns a place in the lane.
func (l Lane) Place(area Area, number uint64) Place {
	return Place{Area: area, Name: string(l), Number: number}
}

// Parked yields a lane's parked records, from a position on.
func (r Reader) Parked(lane Lane, first uint64) iter.Seq2[uint64, RawRecord] {
	return r.records(lane.key(tableParked), first)
}

// Followers is above every sequence number. An unnumbered record that waits in a numbered group lies at Followers plus its position.
const Followers uint64 = 1 << 63

// Waiting yields the records that wait in a numbered group, from a number on.
func (r Reader) Waiting(lane Lane, first uint64) iter.Seq2[uint64, RawRecord] {
	return r.records(lane.key(tableWaiting), first)
}

// A Group is the state of a numbered group.
type Group struct {
	ordering.Group
	// Timed says that a GapTimer is set.
	Timed bool
	// Charge is for the row, which outlasts the group's messages.
	Charge IDCharge
	// Position is that of the last message that had its turn.
	Position uint64
	// Peer has delivered the group's latest message. It is empty if one has had its turn here since.
	Peer string
	// FirstUnderWay is the lowest number that had its turn here, and that a peer has yet to deliver. It may be zero.
	FirstUnderWay uint64
	// listed says that the group is stored as having a gap.
	listed bool
}

type storedGroup struct {
	Passed        uint64 `cbor:"1,keyasint,omitempty"`
	Highest       uint64 `cbor:"2,keyasint,omitempty"`
	Ended         bool   `cbor:"3,keyasint,omitempty"`
	Waiting       int    `cbor:"4,keyasint,omitempty"`
	Active        Time   `cbor:"5,keyasint,omitempty"`
	GapSince      Time   `cbor:"6,keyasint,omitempty"`
	GapReported   bool   `cbor:"7,keyasint,omitempty"`
	Timed         bool   `cbor:"8,keyasint,omitempty"`
	Account       string `cbor:"9,keyasint,omitempty"`
	Charge        int64  `cbor:"10,keyasint,omitempty"`
	Position      uint64 `cbor:"11,keyasint,omitempty"`
	Peer          string `cbor:"12,keyasint,omitempty"`
	FirstUnderWay uint64 `cbor:"13,keyasint,omitempty"`
}

func (s *storedGroup) group() *Group {
	if s == nil {
		return &Group{}
	}
	return &Group{
		Group: ordering.Group{
			Passed: s.Passed, Highest: s.Highest, Ended: s.Ended, Waiting: s.Waiting,
			Active: s.Active.Time(), GapSince: s.GapSince.Time(), GapReported: s.GapReported,
		},
		Timed: s.Timed, Position: s.Position, Charge: IDCharge{s.Account, s.Charge}, listed: s.Waiting > 0,
		Peer: s.Peer, FirstUnderWay: s.FirstUnderWay,
	}
}

// Group returns the state of a numbered group, which may be new.
func (r Reader) Group(lane Lane) *Group { return get[storedGroup](r, lane.key(tableGroups)).group() }

// PutGroup stores the state of a numbered group.
func (t Tx) PutGroup(lane Lane, g *Group) {
	t.recharge(&g.Charge, int64(leastIDCharge+len(lane)))
	put(t, lane.key(tableGroups), &storedGroup{
		g.Passed, g.Highest, g.Ended, g.Waiting, At(g.Active), At(g.GapSince), g.GapReported, g.Timed, g.Charge.Account, g.Charge.Bytes, g.Position,
		g.Peer, g.FirstUnderWay,
	})
	switch gap := g.Waiting > 0; {
	case gap && !g.listed:
		t.tx.Set(lane.key(tableGaps))
	case !gap && g.listed:
		t.tx.Delete(lane.key(tableGaps))
	}
	g.listed = g.Waiting > 0
}

// ForgetGroup deletes a group in which nothing waits.
func (t Tx) ForgetGroup(lane Lane) {
	t.recharge(&t.Group(lane).Charge, 0)
	t.tx.Delete(lane.key(tableGroups))
}

// Groups yields the numbered groups beyond a lane.
func (r Reader) Groups(after Lane) iter.Seq2[Lane, *Group] {
	return func(yield func(Lane, *Group) bool) {
		for lane, stored := range named[Lane, storedGroup](r, tableGroups.key(), after) {
			if !yield(lane, stored.group()) {
				return
			}
		}
	}
}

// Gaps yields the groups, beyond a lane, in which something waits.
func (r Reader) Gaps(after Lane) iter.Seq[Lane] { return names(r, tableGaps.key(), after) }

// HasGap reports whether something waits in any group from one sender to one recipient.
func (r Reader) HasGap(from, to string) bool {
	for range r.rows(append(tableGaps.key(), GroupLane(from, to, "")...), "") {
		return true
	}
	return false
}
