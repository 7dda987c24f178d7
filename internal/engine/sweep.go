package engine

import (
	"context"
	"time"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// Ids and groups have no index by age, which would cost every message a third key. A sweep walks them
// instead. It only frees space: whether an id is still taken is decided when it is looked up.
const (
	sweepStep = 2048
	// sweepPause between steps leaves the journal to the senders.
	sweepPause = 5 * time.Millisecond
)

// The counters that hold when a sweep last began.
const (
	sweptAt        store.Counter = "swept"
	usedIDsSweptAt store.Counter = "swept-used-ids"
)

// usedIDsSweepInterval is long, since those rows last for a week or for months.
const usedIDsSweepInterval = 24 * time.Hour

// The checkpoints at which a sweep goes on.
const (
	sweptIdentities = "engine/swept-identities"
	sweptGroups     = "engine/swept-groups"
	sweptUsedIDs    = "engine/swept-used-ids"
)

// sweepInterval is short enough that expired ids are a small part of all.
func (r *rules) sweepInterval() time.Duration {
	interval := 6 * time.Hour
	r.eachClause(func(c *clause) {
		if interval = min(interval, c.Window.Time/4); c.Window.Count > 0 {
			interval = min(interval, 10*time.Minute)
		}
	})
	return max(interval, time.Second)
}

func (e *Engine) sweep(ctx context.Context) {
	for wake.Sleep(ctx, min(e.rules().sweepInterval(), time.Minute), nil) {
		e.warn(ctx, e.sweepIfDue(ctx, sweptAt, e.rules().sweepInterval(), e.sweepIdentities, e.sweepGroups), "forgetting old ids")
		e.warn(ctx, e.sweepIfDue(ctx, usedIDsSweptAt, usedIDsSweepInterval, e.sweepUsedIDs), "forgetting the ids that went to gateways and webhooks")
	}
}

// sweepIfDue keeps its time and place in the journal, so that restarts do not put it off.
func (e *Engine) sweepIfDue(ctx context.Context, lastBegan store.Counter, interval time.Duration, steps ...func(context.Context) (more bool, err error)) error {
	var last store.Time
	if err := e.view(func(r store.Reader) { last = store.Time(r.Count(lastBegan)) }); err != nil {
		return err
	}
	began := store.At(e.now())
	if last <= began && began < last.Add(interval) {
		return nil
	}
	for _, step := range steps {
		for more := true; more; {
			var err error
			if more, err = step(ctx); err != nil || !wake.Sleep(ctx, sweepPause, nil) {
				return err
			}
		}
	}
	return e.update(ctx, func(c *change) error {
		c.SetCount(lastBegan, uint64(began))
		return nil
	})
}

func (e *Engine) sweepIdentities(ctx context.Context) (more bool, err error) {
	type candidate struct {
		ref      Ref
		identity *store.Identity
	}
	var old []candidate
	var next []byte
	var revived uint64
	err = e.view(func(r store.Reader) {
		revived = r.Count(store.RevivedIdentities)
		now, seen, settled := store.At(e.now()), 0, settledBelow{}
		for ref, raw := range r.Identities(store.FullIndex, "", store.ParseRef(string(r.Checkpoint(sweptIdentities)))) {
			if !e.rules().agreement(ref.From).covers(r, ref.From, raw.Age, now) {
				identity := r.DecodeIdentity(raw)
				ended := !e.rules().terms(ref.From, identity.To).covers(r, ref.From, raw.Age, now)
				if ended && !e.rules().keepsForAuthors(r, ref, identity, now) && settled.has(r, identity) {
					old = append(old, candidate{ref, identity})
				}
			}
			if seen++; seen == sweepStep {
				next = []byte(ref.Text())
				break
			}
		}
	})
	if err != nil {
		return false, err
	}
	return next != nil, e.update(ctx, func(c *change) error {
		unchanged := c.Count(store.RevivedIdentities) == revived
		for _, found := range old {
			// Nothing can be added to a plain, settled identity that would outlive it.
			if plain := !found.identity.Troubled && len(found.identity.Watchers) == 0; plain && unchanged {
				c.endWindow(found.ref, found.identity)
			} else if identity := c.Identity(found.ref); identity != nil && !c.rules.remembers(c.Reader, found.ref, identity, c.now) {
				c.endWindow(found.ref, identity)
			}
		}
		c.PutCheckpoint(sweptIdentities, next)
		return nil
	})
}

// covers reports whether a message of some age is within the window, whoever its recipient is.
func (a agreement) covers(in store.Reader, from string, age store.Age, now store.Time) bool {
	for i := range a {
		if !a[i].covers(in, from, age, now) {
			return false
		}
	}
	return true
}

// settledBelow caches the cursors of queues within one view.
type settledBelow map[store.Queue]uint64

func (s settledBelow) has(r store.Reader, identity *store.Identity) bool {
	queue := identity.Place.Queue()
	cursor, known := s[queue]
	if !known {
		cursor = r.Count(queue.Cursor())
		s[queue] = cursor
	}
	return queue != "" && identity.Place.Number <= cursor || isSettled(r, identity)
}

func (e *Engine) sweepGroups(ctx context.Context) (more bool, err error) {
	forgotten := func(lane store.Lane, group *store.Group, now time.Time) bool {
		from, to, _ := lane.Group()
		return group.Forgotten(e.rules().terms(from, to).Sequencing, now)
	}
	var old []store.Lane
	var next []byte
	err = e.view(func(r store.Reader) {
		now, seen := e.now(), 0
		for lane, group := range r.Groups(store.Lane(r.Checkpoint(sweptGroups))) {
			if forgotten(lane, group, now) {
				old = append(old, lane)
			}
			if seen++; seen == sweepStep {
				next = []byte(lane)
				break
			}
		}
	})
	if err != nil {
		return false, err
	}
	return next != nil, e.update(ctx, func(c *change) error {
		for _, lane := range old {
			if forgotten(lane, c.Group(lane), c.now.Time()) {
				c.ForgetGroup(lane)
			}
		}
		c.PutCheckpoint(sweptGroups, next)
		return nil
	})
}
