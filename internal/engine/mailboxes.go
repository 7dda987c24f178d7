package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

const (
	// mailboxIdle is how long a mailbox that nobody reads stays in memory, unless more than manyMailboxes are there.
	mailboxIdle   = time.Minute
	manyMailboxes = 1024

	// maxLeased bounds the memory of one mailbox's leases. Beyond it a pull finds nothing. Once all
	// mailboxes together have lent manyLeased, each may have only fewLeased.
	maxLeased  = 20_000
	manyLeased = 50_000
	fewLeased  = 100
	// mostLeased bounds the leased messages in memory. Beyond it a mailbox reads its leases from the disk for each request.
	mostLeased = 60_000

	// A lease keeps records of up to smallEnvelope bytes of text, while all mailboxes have lent less than maxKeptRecords.
	smallEnvelope  = 512
	maxKeptRecords = 10_000
)

// mailboxes holds those that are being read. The others, however many, are only on disk.
type mailboxes struct {
	mu   sync.Mutex
	open map[store.Queue]*mailbox
	// leased is the sum of their counts of that name.
	leased atomic.Int64
	// closedWithLeases counts those that have left memory with leases.
	closedWithLeases atomic.Uint64
}

// room is how many more messages the mailbox may lend. The caller holds the gate.
func (m *mailbox) room() int {
	if m.engine.mailboxes.leased.Load() >= manyLeased {
		return fewLeased - len(m.flows.lent)
	}
	return maxLeased - len(m.flows.lent)
}

// keepsRecord reports whether a lease may keep a record in memory, which spares its acknowledgement a read on the writer.
func (m *mailbox) keepsRecord(record *store.Record) bool {
	return store.EnvelopeSize(&record.Envelope) <= smallEnvelope && m.engine.mailboxes.leased.Load() < maxKeptRecords
}

// countLeased notes that the mailbox's leases have so many more messages.
func (m *mailbox) countLeased(more int) {
	m.leased.Add(int64(more))
	m.engine.mailboxes.leased.Add(int64(more))
}

// CheckReader refuses a party that may not read a mailbox now.
func (e *Engine) CheckReader(reader, name string) error { return e.rules().checkReader(reader, name) }

func (r *rules) checkReader(reader, name string) error {
	if !r.mayRead(reader, name) {
		return hop.Errorf(hop.Forbidden, "party %q may not read the mailbox of %.200q", reader, name)
	}
	return nil
}

func (r *rules) mailboxRoute(reader, name string) (*Route, error) {
	if err := r.checkReader(reader, name); err != nil {
		return nil, err
	}
	// The reader may be the name's next party, and the mailbox is not empty yet.
	if r.removed[name] != 0 {
		return nil, hop.Errorf(hop.Unavailable, "the mailbox of %.200q is being emptied, since its party was removed", name)
	}
	route := r.mailboxOf(name)
	if route == &unroutedMailbox && r.subscribers.mailboxes[name] == 0 || (&hop.Envelope{From: "-", To: name}).Validate() != nil {
		return nil, hop.Errorf(hop.NotFound, "no route leads %.200q to a mailbox", name)
	}
	return route, nil
}

func (e *Engine) openMailbox(reader, name string) (*mailbox, error) {
	route, err := e.rules().mailboxRoute(reader, name)
	if err != nil {
		return nil, err
	}
	return e.mailboxes.acquire(e, route.queue(name))
}

// acquire returns a mailbox, which the caller must release unless there is an error.
func (all *mailboxes) acquire(e *Engine, queue store.Queue) (*mailbox, error) {
	all.mu.Lock()
	m := all.open[queue]
	if m == nil {
		if all.open == nil {
			all.open = map[store.Queue]*mailbox{}
		}
		m = &mailbox{lender: newLender(e, queue)}
		all.open[queue] = m
	}
	m.users++
	all.mu.Unlock()

	m.gate.Lock()
	defer m.gate.Unlock()
	if m.leases == nil {
		if err := e.view(m.restoreLeases); err != nil {
			all.release(m)
			return nil, err
		}
	}
	// A reload may have added or removed the conversion. What is lent belongs to the present windows.
	if converts := m.converts(); converts != m.flows.divided && len(m.flows.lent) == 0 {
		m.flows.forget()
		m.flows = newFlows(m.queue, converts, &e.inWindows)
	}
	return m, nil
}

// converts reports whether a message can cost a pull much time. The mailbox's senders then take turns.
func (m *mailbox) converts() bool {
	_, name := splitQueue(m.queue)
	return m.engine.rules().mailboxOf(name).Convert != nil
}

func (m *mailbox) restoreLeases(r store.Reader) {
	m.flows = newFlows(m.queue, m.converts(), &m.engine.inWindows)
	leases := map[string]*lease{}
	for id, stored := range r.Leases(m.queue) {
		l := &lease{id: id, Lease: *stored}
		for _, span := range stored.Spans {
			for number, raw := range r.Unsettled(m.queue, span.First) {
				if number > span.Last {
					break
				}
				p := &parcel{entry: entry{number: number}}
				w := m.flows.windowOf(r, raw)
				w.lend(p, w.lane(r.LaneOf(raw)))
				l.parcels = append(l.parcels, p)
			}
		}
		leases[id] = l
	}
	m.leases = leases
	m.countLeased(len(m.flows.lent))
}

func (all *mailboxes) release(m *mailbox) {
	all.mu.Lock()
	defer all.mu.Unlock()
	m.users, m.used = m.users-1, time.Now()
	all.closeIfCrowded(m)
}

// closeIfCrowded exists because readers may name any number of mailboxes. The caller holds the lock.
func (all *mailboxes) closeIfCrowded(m *mailbox) {
	tooMany := len(all.open) > manyMailboxes && m.leased.Load() <= fewLeased
	if m.users == 0 && (tooMany || all.leased.Load() > mostLeased && m.leased.Load() > 0) {
		all.close(m)
	}
}

// close takes a mailbox without users out of memory. The caller holds the lock.
func (all *mailboxes) close(m *mailbox) {
	if leased := m.leased.Load(); leased > 0 {
		all.leased.Add(-leased)
		all.closedWithLeases.Add(1)
	}
	m.flows.forget()
	delete(all.open, m.queue)
}

func (all *mailboxes) isOpen(queue store.Queue) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open[queue] != nil
}

// acquireAll returns the mailboxes that are in memory. The caller must leave each.
func (all *mailboxes) acquireAll() []*mailbox {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, m := range all.open {
		m.users++
	}
	return slices.Collect(maps.Values(all.open))
}

// leave is release for a caller that is no reader. The mailbox stays in memory only for a lease that may yet lapse.
func (all *mailboxes) leave(m *mailbox) {
	var running bool
	m.gate.Lock()
	for _, l := range m.leases {
		running = running || !l.Lapsed
	}
	m.gate.Unlock()
	all.mu.Lock()
	defer all.mu.Unlock()
	m.users--
	if running {
		m.used = time.Now()
	}
	all.closeIfCrowded(m)
}

// wake wakes one mailbox, or all if queue is "".
func (all *mailboxes) wake(queue store.Queue) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if m := all.open[queue]; m != nil {
		m.changed.Fire()
	} else if queue == "" {
		for _, m := range all.open {
			m.changed.Fire()
		}
	}
}

func (all *mailboxes) closeIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, m := range all.open {
		if m.users == 0 && time.Since(m.used) > mailboxIdle {
			all.close(m)
		}
	}
}
