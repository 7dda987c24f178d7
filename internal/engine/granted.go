package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A message that its source or peer had no right to send holds no group. Once the right is granted it must,
// or the next message of its group would overtake it.

// hasRightsOf reports whether sources and peers may send just what they may under other rules.
func (r *rules) hasRightsOf(other *rules) bool {
	same := func(a, b Peer) bool {
		return slices.Equal(a.MaySendAs, b.MaySendAs) && slices.Equal(a.MaySendTo, b.MaySendTo)
	}
	return maps.EqualFunc(r.Peers, other.Peers, same) && maps.EqualFunc(r.Sources, other.Sources, slices.Equal)
}

// awaitRegrouping keeps a source or peer from using new rights before regroup has run.
func (r *rules) awaitRegrouping(ctx context.Context, way link.Way) error {
	if r.regrouped == nil || way == link.FromParty {
		return nil
	}
	select {
	case <-r.regrouped:
		return nil
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

// regroup puts the dead letters whose origin now has the right into their groups, at the positions that they came in.
// Every start does it too, so a crash loses no step.
func (e *Engine) regroup(ctx context.Context) error {
	var after Ref
	for more := true; more; {
		var found []Ref
		more = false
		err := e.view(func(r store.Reader) {
			var step budget
			for ref, raw := range r.Identities(store.DeadIndex, "", after) {
				record := r.Record(r.DecodeIdentity(raw).Place)
				if record == nil {
					continue
				}
				if !step.spend(len(record.Data)) {
					more = true
					return
				}
				if e.rules().belongsInGroup(record) {
					found = append(found, ref)
				}
				after = ref
			}
		})
		if err == nil && len(found) > 0 {
			err = e.update(ctx, func(c *change) error {
				c.regroup(found)
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) regroup(letters []Ref) {
	for _, ref := range letters {
		// An operator may have retried or discarded it meanwhile.
		m, err := c.parked(ref)
		if err == nil && c.rules.belongsInGroup(m.Record) {
			c.unpark(m)
			m.Apart = false
			c.park(m)
		}
	}
}

// belongsInGroup reports whether a dead letter that holds no group would hold one if it came now.
// A numbered one holds its group by the gap that it leaves.
func (r *rules) belongsInGroup(letter *store.Record) bool {
	if letter.Alias == nil || !letter.Apart || letter.Envelope.Sequence != 0 {
		return false
	}
	return r.authorise(originOf(letter), &letter.Envelope) == nil && r.canHoldGroup(&letter.Envelope)
}
