package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A peer's messages come in one line, so refusing one stops them all. The node therefore names the flows
// that have used their share, and the peer holds those back. Only memory has the names: after a restart
// the next message of a full flow names it again.

const (
	// maxFullFlows bounds the names that are kept.
	maxFullFlows = 1024
	// maxFullSenders is how many senders to one recipient are named before the recipient is named in their place.
	maxFullSenders = 32
	// A flow is named once it could not grow by a quarter, which usually spares the refusal. It stays named
	// until it could grow by half, so that the peer is not stopped and started for each message.
	nameWithin, unnameBeyond = 4, 2
	// gapShare is how many times what is left of its peer's room a flow with a gap may be.
	gapShare = 7
)

// A peerRoom implements link.Room.
type peerRoom struct {
	link *control

	mu sync.Mutex
	// full has, for each flow from the peer that is named, a record with its account.
	full map[flowKey]*store.Record

	// heldBack is the peer's list, in order.
	heldBack atomic.Pointer[[]link.Flow]
	// read is how far the stream has read.
	read atomic.Uint64
	// wokenBehind is the queue's tail when waiters were last woken, and wakeFrom where that ended. They belong to the writer.
	wokenBehind uint64
	wakeFrom    store.WaiterCursor

	turns turns
}

// Room returns that of a configured peer, or nil in a cluster.
func (e *Engine) Room(peer string) link.Room {
	if e.rules().role != alone {
		return nil
	}
	return e.roomOf(store.Queue(linkName(PeerLink, peer)))
}

// roomOf returns nil if the link is gone.
func (e *Engine) roomOf(queue store.Queue) *peerRoom {
	if c := e.links.get(string(queue)); c != nil {
		return &c.stream.room
	}
	return nil
}

// A flowShare is what a request's messages of one flow may have.
type flowShare struct {
	// refusal is set if the flow had used its share before the request.
	refusal error
}

// shareAmongFlows judges each flow by its backlog before the request, since the peer cannot make a batch smaller.
func (c *change) shareAmongFlows(request *link.Request, arrivals []arrival) {
	if !request.HoldsBack {
		return
	}
	room := c.engine.roomOf(store.Queue(linkName(PeerLink, request.Name)))
	shares := map[string]*flowShare{}
	for i := range arrivals {
		a := &arrivals[i]
		if shares[a.record.Account] == nil {
			shares[a.record.Account] = c.shareOf(a, room, request.Forwarded)
		}
		a.share = shares[a.record.Account]
	}
}

func (c *change) shareOf(a *arrival, room *peerRoom, forwarded bool) *flowShare {
	held := backlogOf(c.Reader, &a.record)
	left := a.leftOf(held, c.engine.freeSpace(c.Reader))
	if a.flowFits(held, left, held.flow/nameWithin) {
		return &flowShare{}
	}
	key := flowKey{clip(a.record.Envelope.From, maxNameInTrail), clip(a.record.Envelope.To, maxNameInTrail)}
	if a.gapFits(held, left) && c.engine.mayHaveGap(c.Reader, key, a.record.Account) {
		return &flowShare{}
	}
	room.name(key, a.record.Account)
	if forwarded || a.flowFits(held, left, 0) {
		return &flowShare{}
	}
	e := &a.record.Envelope
	return &flowShare{hop.Errorf(hop.QuotaExceeded, "%d bytes from %.100q to %.100q are not yet delivered, which is their share of the peer's room", held.flow, e.From, e.To)}
}

// leftOf returns how much more a peer may hold, given the free space.
func (a *allowance) leftOf(held backlog, free int64) int64 {
	if a.sharesDisk {
		// A message takes from what is free, and adds to what is held.
		return (free - held.whole - held.ids) / 2
	}
	return a.quota - held.whole
}

// flowFits reports whether a flow is within its share after growing by so much. The rule for room applies twice:
// to the recipient within what the peer has left, and to the flow within what that leaves to its recipient.
func (a *allowance) flowFits(held backlog, left, more int64) bool {
	if held.flow == 0 || held.recipient+more <= min(a.quota/8, maxTrickle) {
		// Another flow's batch may have filled the quota.
		return true
	}
	leftToRecipient := left - left/(recipientShare+1) - held.recipient/(recipientShare+1) - more
	return (held.flow+more)/recipientShare <= leftToRecipient
}

// gapFits reports whether a flow that may have a gap is let go on. Some room stays for the peer's other flows.
func (a *allowance) gapFits(held backlog, left int64) bool {
	if !a.sharesDisk {
		left += maxQuotaOverrun / 2
	}
	return held.flow/gapShare < left
}

// mayHaveGap reports whether some of a flow's backlog may be waiting for a missing number. Holding the
// flow back would hold back that number too, and the backlog could never drain.
func (e *Engine) mayHaveGap(r store.Reader, flow flowKey, account string) bool {
	if r.Count(store.NumberedUsage(account)) == 0 {
		return false
	}
	if r.HasGap(flow.from, flow.to) {
		return true
	}
	route := e.rules().match(flow.to)
	if route == nil || route.Kind != PeerLink {
		return false
	}
	// Only the last hop sees a gap. If the next one holds the flow back, there is none or no room for it.
	next := e.roomOf(route.queue(flow.to))
	return next != nil && !next.isHeldBack(flow.from, flow.to)
}

// name does nothing without a room.
func (p *peerRoom) name(key flowKey, account string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.full == nil {
		p.full = map[flowKey]*store.Record{}
	}
	if len(p.full) < maxFullFlows {
		p.full[key] = &store.Record{Account: account}
	}
}

func (p *peerRoom) Full() []link.Flow {
	p.mu.Lock()
	named := maps.Clone(p.full)
	p.mu.Unlock()
	if len(named) == 0 {
		return nil
	}
	e := p.link.engine
	_, peer := splitQueue(store.Queue(p.link.name))
	allowed := e.rules().peerAllowance(peer)
	senders := map[string][]string{}
	// If the journal cannot be read, it takes no messages either.
	_ = e.view(func(r store.Reader) {
		for key, record := range named {
			held := backlogOf(r, record)
			left := allowed.leftOf(held, e.freeSpace(r))
			if allowed.flowFits(held, left, held.flow/unnameBeyond) || allowed.gapFits(held, left) && e.mayHaveGap(r, key, record.Account) {
				p.unname(key, record)
			} else {
				senders[key.to] = append(senders[key.to], key.from)
			}
		}
	})
	return flowsOf(senders)
}

func (p *peerRoom) Left() (left int64) {
	e := p.link.engine
	_, peer := splitQueue(store.Queue(p.link.name))
	allowed := e.rules().peerAllowance(peer)
	// If the journal cannot be read, it takes no messages either.
	_ = e.view(func(r store.Reader) {
		held := backlogOf(r, &store.Record{Account: store.RecipientAccount("peer/"+peer, "")})
		left = allowed.leftOf(held, e.freeSpace(r))
	})
	return left
}

// unname leaves a flow that has been named again since.
func (p *peerRoom) unname(key flowKey, record *store.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.full[key] == record {
		delete(p.full, key)
	}
}

// flowsOf returns the list for the senders to each recipient.
func flowsOf(senders map[string][]string) (full []link.Flow) {
	for to, all := range senders {
		if len(all) > maxFullSenders {
			all = []string{""}
		}
		for _, from := range all {
			full = append(full, link.FlowOf(from, to))
		}
	}
	slices.Sort(full)
	return full[:min(len(full), link.MaxFull)]
}
