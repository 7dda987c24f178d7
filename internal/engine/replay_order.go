package engine

import (
	"cmp"
	"hash/maphash"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// maxPassedGroups keeps a passedOrder to about 10 MiB.
const maxPassedGroups = 200_000

var laneSeed = maphash.MakeSeed()

// A passedOrder checks the numbered messages of a replay that this node passed on to a peer as they came.
// Replays have no numbers, so no later hop can put them in sequence. Sorting them here would be a guess,
// since only the last hop knows when a group's name started again at 1.
//
// It holds the last message of each group, under the hash of its lane.
type passedOrder map[uint64]passedNumber

type passedNumber struct{ number, position uint64 }

// add refuses a record unless it follows the last of its group by both number and position.
func (o passedOrder) add(record *store.Record) error {
	if !lacksTurn(record) {
		return nil
	}
	e := &record.Envelope
	group := maphash.Comparable(laneSeed, record.Lane())
	last := o[group]
	if e.Sequence <= last.number || record.Position < last.position {
		return hop.Errorf(hop.Conflict, "this node passed on numbers %d and %d of group %q from %q without putting them in sequence, "+
			"so their replays could be out of order; replay at the last hop, or one message at a time", last.number, e.Sequence, e.Group, e.From)
	}
	o[group] = passedNumber{e.Sequence, record.Position}
	if len(o) > maxPassedGroups {
		return hop.Errorf(hop.Conflict, "this node cannot check the order of more than %d numbered groups; replay a shorter span of time", maxPassedGroups)
	}
	return nil
}

// checkPassedOrder takes the messages in the order of their replays.
func (e *Engine) checkPassedOrder(refs []Ref) error {
	order := passedOrder{}
	var refusal error
	err := e.view(func(r store.Reader) {
		for _, ref := range refs {
			identity := r.Identity(ref)
			if identity == nil || !isSettled(r, identity) {
				continue
			}
			if record := r.Record(identity.Place); record != nil {
				refusal = cmp.Or(refusal, order.add(record))
			}
		}
	})
	return cmp.Or(err, refusal)
}
