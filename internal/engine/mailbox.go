package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

const (
	maxPull = 1000
	// pullPatience is how long even a pull that does not wait may spend parking and reading ahead.
	pullPatience = time.Second
	// MaxLease is the longest that a lease can last, with its extensions.
	MaxLease = 12 * time.Hour
)

// A mailbox lends its queue to readers. Its leases are on disk too, and outlive a restart.
type mailbox struct {
	*lender
	// leases is guarded by the lender's gate.
	leases map[string]*lease
	// leased counts the messages in them.
	leased atomic.Int64
	// users and used are guarded by mailboxes.mu.
	users int
	used  time.Time
}

type lease struct {
	store.Lease
	id string
	// parcels have no message, and a record only if keepsRecord has let them.
	parcels []*parcel
	// extended says that the lease may have lapsed before.
	extended bool
	// claimed is set, and later closed, while a change of the lease is being written.
	claimed chan struct{}
}

// Pull leases a mailbox's oldest messages, of groups that are in no other lease.
func (e *Engine) Pull(ctx context.Context, reader, name string, pull Pull) (Lease, error) {
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return Lease{}, err
	}
	defer e.mailboxes.release(m)
	start := time.Now()
	waiting, cancel := context.WithTimeout(ctx, pull.Wait)
	defer cancel()
	defer context.AfterFunc(e.draining, cancel)()
	for {
		changed := m.changed.Wait()
		// A long poll can outlast its reader's rights, or its route.
		route, err := e.rules().mailboxRoute(reader, name)
		if err != nil {
			return Lease{}, err
		}
		control := e.links.get(linkName(Mailbox, route.Name))
		room, nextExpiry, err := m.reviewLeases(ctx, anyLease)
		var taken loan
		var claim *memory.Claim
		takingSince := time.Now()
		if err == nil && room > 0 && control != nil && !control.paused() {
			taken, claim, err = m.takeWithin(ctx, waiting, pull.Holder, min(max(pull.Max, 1), maxPull, room))
		}
		switch {
		case err != nil:
			return Lease{}, err
		case len(taken.parcels) > 0:
			if route.Convert != nil && time.Since(takingSince) > pullPatience {
				// The reader may have given up. A lease that runs out counts as an attempt, so this is not repeated unseen for ever.
				ctx = context.WithoutCancel(ctx)
			}
			granted, err := m.grant(ctx, e.rules().otherReader(reader, name), taken.parcels, cmp.Or(pull.Lease, route.Lease))
			if err != nil {
				claim.Release()
				return Lease{}, err
			}
			granted.Memory = claim
			return granted, nil
		case (taken.more || len(taken.diverted) > 0) && ctx.Err() == nil && (waiting.Err() == nil || time.Since(start) < pullPatience):
		case !wake.Sleep(waiting, nextExpiry, changed):
			return Lease{}, nil
		}
	}
}

// otherReader returns the reader of a mailbox if the trail is to name it, because it is not the recipient.
func (r *rules) otherReader(reader, mailbox string) string {
	if r.open || reader == mailbox {
		return ""
	}
	return reader
}

func (m *mailbox) grant(ctx context.Context, reader string, parcels []*parcel, duration time.Duration) (Lease, error) {
	now := store.At(m.engine.now())
	l := &lease{id: rand.Text(), parcels: parcels, Lease: store.Lease{Granted: now, Expires: now.Add(duration), Reader: reader}}
	granted := Lease{ID: l.id, Expires: l.Expires.Time(), Messages: make([]link.Message, len(parcels))}
	spans := make([]store.Span, len(parcels))
	for i, p := range parcels {
		granted.Messages[i], spans[i] = p.message, store.Span{First: p.number, Last: p.number}
		keep := m.keepsRecord(p.Record)
		p.slim()
		if !keep {
			p.Record = nil
		}
	}
	l.Spans = store.Join(spans)
	err := m.engine.updateForCaller(ctx, func(c *change) error {
		c.PutLease(m.queue.Lease(l.id), &l.Lease)
		return nil
	})
	if err != nil {
		m.giveBack(parcels)
		return Lease{}, err
	}
	m.countLeased(len(parcels))
	m.with(func() { m.leases[l.id] = l })
	return granted, nil
}

// Extend has a lease last for a time from now, or zero for the route's, and returns when it runs out.
// Like Ack, it is honoured until another pull has ended the lease.
func (e *Engine) Extend(ctx context.Context, reader, name, leaseID string, duration time.Duration) (time.Time, error) {
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return time.Time{}, err
	}
	defer e.mailboxes.release(m)
	l := m.claim(leaseID)
	if l == nil {
		return time.Time{}, errLeaseUnknown()
	}
	next := l.Lease
	err = e.updateForCaller(ctx, func(c *change) error {
		next.Granted = cmp.Or(next.Granted, c.now)
		next.Expires = min(c.now.Add(cmp.Or(duration, c.rules.mailboxOf(name).Lease)), next.Granted.Add(MaxLease))
		next.Lapsed = next.Lapsed && next.Expires <= c.now
		c.PutLease(m.queue.Lease(l.id), &next)
		return nil
	})
	m.unclaim(l, err, func() { l.Lease, l.extended = next, true })
	return next.Expires.Time(), err
}

// claim returns a live lease for the caller to change, or nil. The caller must unclaim it.
func (m *mailbox) claim(id string) *lease {
	for {
		m.gate.Lock()
		l := m.leases[id]
		if l == nil || l.claimed == nil {
			if l != nil {
				l.claimed = make(chan struct{})
			}
			m.gate.Unlock()
			return l
		}
		claimed := l.claimed
		m.gate.Unlock()
		<-claimed
	}
}

// unclaim has memory follow what was written of a lease. If the write has failed, the lease lives on as it was.
func (m *mailbox) unclaim(l *lease, err error, follow func()) {
	m.with(func() {
		if err == nil {
			follow()
		}
		close(l.claimed)
		l.claimed = nil
	})
}

// end forgets a lease. The caller holds the gate.
func (m *mailbox) end(l *lease, each func(*window, *parcel)) {
	delete(m.leases, l.id)
	m.countLeased(-len(l.parcels))
	for _, p := range l.parcels {
		each(p.lane.window, p)
	}
}

func errLeaseUnknown() error {
	return hop.Errorf(hop.LeaseUnknown, "this lease has run out or never existed; its messages will be pulled again, with the same ids")
}
