package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A message that its source or peer had no right to send holds no group. Once the right is granted it must,
// or the next message of its group would overtake it.

// rightsFollowed is the checkpoint that holds a digest of the rights which the dead letters agree with.
const rightsFollowed = "engine/rights"

// rightsDigest covers all that belongsInGroup asks the rules.
func (r *rules) rightsDigest() []byte {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %v\n", r.self, r.role)
	for _, name := range slices.Sorted(maps.Keys(r.Peers)) {
		fmt.Fprintf(sum, "peer %q %q %q\n", name, r.Peers[name].MaySendAs, r.Peers[name].MaySendTo)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Sources)) {
		fmt.Fprintf(sum, "source %q %q\n", name, r.Sources[name])
	}
	return sum.Sum(nil)
}

// followRights is regroup at start. There may be very many dead letters, so they are read only if the rights have changed.
func (e *Engine) followRights(ctx context.Context) error {
	followed, err := e.Load(rightsFollowed)
	if err != nil || bytes.Equal(followed, e.rules().rightsDigest()) {
		return err
	}
	return e.regroup(ctx)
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
// It notes the rights last, so the next start finishes what a crash leaves.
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
	return e.update(ctx, func(c *change) error {
		c.PutCheckpoint(rightsFollowed, c.rules.rightsDigest())
		return nil
	})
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
	return r.checkEnds(originOf(letter), &letter.Envelope) == nil && r.canHoldGroup(&letter.Envelope)
}
