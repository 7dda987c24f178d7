package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

const (
	maxPull = 1000
	// maxLeased bounds the memory of one mailbox's leases. Beyond it a pull finds nothing.
	maxLeased = 20_000
	// pullPatience is how long even a pull that does not wait may spend parking and reading ahead.
	pullPatience = time.Second
	// ackMemory is how long the repeat of an acknowledgement is recognised.
	ackMemory = time.Hour
)

// A mailbox lends its queue to readers. Its leases are on disk too, and outlive a restart.
type mailbox struct {
	*lender
	// leases is guarded by the lender's gate.
	leases map[string]*lease
	// users and used are guarded by mailboxes.mu.
	users int
	used  time.Time
}

type lease struct {
	id      string
	expires store.Time
	parcels []*parcel
	// ending is set, and later closed, while the lease's end is being written.
	ending chan struct{}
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
		room, nextExpiry, err := m.expireLeases(ctx)
		var taken loan
		if err == nil && room > 0 && control != nil && !control.paused() {
			taken, err = m.takeConverted(ctx, min(max(pull.Max, 1), maxPull, room))
		}
		switch {
		case err != nil:
			return Lease{}, err
		case len(taken.parcels) > 0:
			return m.grant(ctx, taken.parcels, cmp.Or(pull.Lease, route.Lease))
		case (taken.more || len(taken.diverted) > 0) && ctx.Err() == nil && (waiting.Err() == nil || time.Since(start) < pullPatience):
		case !wake.Sleep(waiting, nextExpiry, changed):
			return Lease{}, nil
		}
	}
}

func (m *mailbox) grant(ctx context.Context, parcels []*parcel, duration time.Duration) (Lease, error) {
	l := &lease{id: rand.Text(), expires: store.At(m.engine.now().Add(duration)), parcels: parcels}
	granted := Lease{ID: l.id, Expires: l.expires.Time(), Messages: make([]link.Message, len(parcels))}
	spans := make([]store.Span, len(parcels))
	for i, p := range parcels {
		granted.Messages[i], spans[i] = p.message, store.Span{First: p.number, Last: p.number}
		p.slim()
	}
	err := m.engine.update(ctx, func(c *change) error {
		c.PutLease(m.queue.Lease(l.id), &store.Lease{Expires: l.expires, Spans: store.Join(spans)})
		return nil
	})
	if err != nil {
		m.giveBack(parcels)
		return Lease{}, err
	}
	m.with(func() { m.leases[l.id] = l })
	return granted, nil
}

// expireLeases ends the leases whose time is up. They end on disk before their messages are lent
// again, or a restart would find both leases. It returns how many more messages may be lent.
func (m *mailbox) expireLeases(ctx context.Context) (room int, next time.Duration, err error) {
	var ended []*lease
	m.gate.Lock()
	now := store.At(m.engine.now())
	room, next = maxLeased-len(m.lent), time.Hour
	for _, l := range m.leases {
		switch {
		case l.ending != nil:
		case l.expires > now:
			next = min(next, l.expires.Sub(now))
		default:
			l.ending, ended, room = make(chan struct{}), append(ended, l), room+len(l.parcels)
		}
	}
	m.gate.Unlock()
	if len(ended) == 0 {
		return room, next, nil
	}
	err = m.engine.update(ctx, func(c *change) error {
		for _, l := range ended {
			c.DeleteLease(m.queue.Lease(l.id))
		}
		return nil
	})
	for _, l := range ended {
		m.end(l, err, m.takeBack)
	}
	return room, next, err
}

// end finishes what setting l.ending began. If the write has failed, the lease lives on.
func (m *mailbox) end(l *lease, err error, each func(*parcel)) {
	m.with(func() {
		if err == nil {
			delete(m.leases, l.id)
			for _, p := range l.parcels {
				each(p)
			}
		}
		close(l.ending)
		l.ending = nil
	})
}

// Ack settles a lease. It is honoured after the lease's time too, until another pull has ended it.
func (e *Engine) Ack(ctx context.Context, reader, name, leaseID string, refusals []Refusal) (ack Ack, err error) {
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return ack, err
	}
	defer e.mailboxes.release(m)
	l := m.claim(leaseID)
	if l == nil {
		return m.earlierAck(ctx, leaseID)
	}
	err = e.update(ctx, func(c *change) (err error) {
		ack, err = c.acknowledge(m.queue, l, refusals)
		return err
	})
	m.end(l, err, m.retire)
	return ack, err
}

// claim returns a live lease for the caller to end, or nil.
func (m *mailbox) claim(id string) *lease {
	for {
		m.gate.Lock()
		l := m.leases[id]
		if l == nil || l.ending == nil {
			if l != nil {
				l.ending = make(chan struct{})
			}
			m.gate.Unlock()
			return l
		}
		ending := l.ending
		m.gate.Unlock()
		<-ending
	}
}

// earlierAck answers for a lease that is not live. To call it unknown promises that its messages come again,
// so a write must first show that the disk is still this node's: a replacement may have settled the lease.
func (m *mailbox) earlierAck(ctx context.Context, id string) (Ack, error) {
	var ack *Ack
	key := m.queue.Lease(id)
	err := m.engine.update(ctx, func(c *change) error {
		if ack = c.Ack(key); ack == nil {
			c.DeleteLease(key)
		}
		return nil
	})
	switch {
	case err != nil:
		return Ack{}, err
	case ack == nil:
		return Ack{}, errLeaseUnknown()
	}
	return *ack, nil
}

func errLeaseUnknown() error {
	return hop.Errorf(hop.LeaseUnknown, "this lease has run out or never existed; its messages will be pulled again, with the same ids")
}

func (c *change) acknowledge(queue store.Queue, l *lease, refusals []Refusal) (ack Ack, err error) {
	refused := make(map[Ref]string, len(refusals))
	for _, refusal := range refusals {
		refused[refusal.Ref] = cmp.Or(refusal.Reason, "the recipient refused it")
	}
	held := map[*lane]bool{}
	for _, p := range l.parcels {
		// A reader that refused a message may have passed over its followers: losing one is worse than a repeat.
		if reason, ok := refused[p.Ref()]; ok {
			delete(refused, p.Ref())
			ack.Failed, held[p.lane] = ack.Failed+1, true
			c.divert(queue, c.reload(queue, p.number), hop.Errorf(hop.Refused, "%s", reason))
		} else if held[p.lane] {
			ack.Held++
			c.divert(queue, c.reload(queue, p.number), nil)
		} else {
			ack.Delivered++
			c.deliver(queue, p.entry)
		}
	}
	for ref := range refused {
		return Ack{}, hop.Errorf(hop.InvalidRequest, "message %.200q from %.200q is not in this lease; nothing was settled", ref.ID, ref.From)
	}
	key := queue.Lease(l.id)
	c.DeleteLease(key)
	c.PutAck(key, &ack)
	c.setTimer(c.now.Add(ackMemory), store.AckTimer, string(key))
	return ack, nil
}

// Leased returns one message of a live lease, as the pull did.
func (e *Engine) Leased(reader, name, leaseID string, number uint64) (link.Message, error) {
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return link.Message{}, err
	}
	defer e.mailboxes.release(m)
	m.gate.Lock()
	l := m.leases[leaseID]
	m.gate.Unlock()
	if l == nil {
		return link.Message{}, errLeaseUnknown()
	}
	var record *store.Record
	if slices.ContainsFunc(l.parcels, func(p *parcel) bool { return p.number == number }) {
		if err := e.view(func(r store.Reader) { record = r.Record(m.queue.Place(number)) }); err != nil {
			return link.Message{}, err
		}
	}
	if record == nil {
		return link.Message{}, hop.Errorf(hop.NotFound, "this lease holds no message numbered %d", number)
	}
	if e.isSpoilt(record.File) {
		return link.Message{}, errDamaged()
	}
	p := &parcel{entry: entry{number, record}, message: e.outbound(entry{number, record})}
	if why := e.convert(p); why != nil {
		return link.Message{}, why
	}
	return p.message, nil
}
