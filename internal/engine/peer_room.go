package engine

import (
	"cmp"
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
	// senderShare is that for all of one sender's flows together. It leaves some to a sender whose one flow has a gap.
	senderShare = 15
)

// A peerRoom implements link.Room.
type peerRoom struct {
	link *control

	mu sync.Mutex
	// full has, for each flow from the peer that is named, a record with its account. A key without
	// a recipient stands for all of a sender's flows.
	full map[flowKey]*store.Record

	// heldBack is the peer's list, in order.
	heldBack atomic.Pointer[[]link.Flow]
	// far is the peer's room for payloads.
	far atomic.Pointer[farSpace]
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
	// largest is the largest payload that the peer may send.
	largest int64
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
			shares[a.record.Account] = &flowShare{c.checkShare(a, room, request.Forwarded), cmp.Or(request.Largest, c.rules.MaxPayload)}
		}
		a.share = shares[a.record.Account]
	}
}

func (c *change) checkShare(a *arrival, room *peerRoom, forwarded bool) error {
	held := backlogOf(c.Reader, &a.record)
	free := c.engine.freeSpace(c.Reader)
	left := a.leftOf(held, free)
	e := &a.record.Envelope
	key := flowKey{clip(e.From, maxNameInTrail), clip(e.To, maxNameInTrail)}
	if ids := senderIDs(c.Reader, &a.record); !a.senderFits(held, ids, free) {
		room.name(flowKey{from: key.from}, a.record.Account)
		if forwarded {
			return nil
		}
		return hop.Errorf(hop.QuotaExceeded, "%d bytes from %.100q are not yet delivered, and %d bytes of its ids are kept, which is its share of the peer's room",
			held.sender, e.From, ids)
	}
	if a.flowFits(held, left, held.flow/nameWithin) {
		return nil
	}
	if a.gapFits(held, left) && c.engine.mayHaveGap(c.Reader, key, a.record.Account) {
		return nil
	}
	room.name(key, a.record.Account)
	if forwarded || a.flowFits(held, left, 0) {
		return nil
	}
	return hop.Errorf(hop.QuotaExceeded, "%d bytes from %.100q to %.100q are not yet delivered, which is their share of the peer's room", held.flow, e.From, e.To)
}

// leftOf returns how much more a peer may hold, given the free space.
func (a *allowance) leftOf(held backlog, free int64) int64 {
	if a.sharesDisk {
		// A message takes from what is free, and adds to what is held.
		return (free - held.whole - held.ids) / 2
	}
	return a.quota - held.whole
}

// flowFits reports whether a flow is within its share after growing by so much. The rule for room applies to the sender
// and to the recipient within what the peer has left, and to the flow within what that leaves to its recipient.
func (a *allowance) flowFits(held backlog, left, more int64) bool {
	if held.flow == 0 || held.recipient+more <= a.trickle() {
		// Another flow's batch may have filled the quota.
		return true
	}
	if held.sender+more <= a.trickle() && held.recipient/recipientShare <= a.quota-held.recipient {
		// Another sender may have filled it, partly with messages for this recipient.
		return true
	}
	leftToRecipient := left - left/(recipientShare+1) - held.recipient/(recipientShare+1) - more
	return (held.flow+more)/recipientShare <= leftToRecipient && (held.sender+more)/recipientShare <= left-more
}

// senderFits reports whether any of a sender's flows may go on. Each new flow gets a batch in, so without
// this a sender with many recipients would take all. The peer sets no limit: it has settled what failed here.
// The sender's ids count as the peer's do in checkDiskShare, so that it is stopped before that stops all.
func (a *allowance) senderFits(held backlog, ids, free int64) bool {
	left := a.leftOf(held, free)
	if a.sharesDisk {
		return withinSenderShare(held.sender+ids, left)
	}
	// An id takes from what is free, and adds to what is held.
	leftForIDs := (free + held.whole - held.ids) / 2
	backlogFits := held.sender <= a.trickle() || withinSenderShare(held.sender, a.withMargin(left))
	return backlogFits && withinSenderShare(ids, leftForIDs)
}

func withinSenderShare(taken, left int64) bool { return taken == 0 || taken/senderShare < left }

// senderIDs returns the part of a peer's remembered ids that is from the record's sender.
func senderIDs(r store.Reader, record *store.Record) int64 {
	return int64(r.Count(store.Remembered(record.IDAccount())))
}

// trickle is the backlog that counts as almost none.
func (a *allowance) trickle() int64 { return min(a.quota/8, maxTrickle) }

// withMargin adds half of what a quota may be passed by.
func (a *allowance) withMargin(left int64) int64 {
	if a.sharesDisk {
		return left
	}
	return left + maxQuotaOverrun/2
}

// gapFits reports whether a flow that may have a gap is let go on. Some room stays for the peer's other flows.
func (a *allowance) gapFits(held backlog, left int64) bool {
	return held.flow/gapShare < a.withMargin(left)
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
	for other := range p.full {
		if len(p.full) < maxFullFlows {
			break
		}
		// A flow that is refused but not named would stop all. The other's next message names it again.
		delete(p.full, other)
	}
	p.full[key] = &store.Record{Account: account}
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
			free := e.freeSpace(r)
			left := allowed.leftOf(held, free)
			var fits bool
			if key.to == "" {
				fits = allowed.senderFits(held, senderIDs(r, record), free)
			} else {
				fits = allowed.flowFits(held, left, held.flow/unnameBeyond) || allowed.gapFits(held, left) && e.mayHaveGap(r, key, record.Account)
			}
			if fits {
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
		left = allowed.leftOf(backlogOfPeer(r, peer), e.freeSpace(r))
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

// flowsOf returns the list for the senders to each recipient. While that is too long, the sender with
// the most flows is named in their place.
func flowsOf(senders map[string][]string) (full []link.Flow) {
	bySender, count := map[string][]link.Flow{}, 0
	for to, all := range senders {
		if len(all) > maxFullSenders && to != "" {
			all = []string{""}
		}
		for _, from := range all {
			bySender[from] = append(bySender[from], link.FlowOf(from, to))
		}
		count += len(all)
	}
	mostFirst := func(a, b string) int { return cmp.Or(len(bySender[b])-len(bySender[a]), cmp.Compare(a, b)) }
	for _, from := range slices.SortedFunc(maps.Keys(bySender), mostFirst) {
		flows := bySender[from]
		if count > link.MaxFull && from != "" && len(flows) > 1 {
			count -= len(flows) - 1
			flows = []link.Flow{link.FlowOf(from, "")}
		}
		full = append(full, flows...)
	}
	slices.Sort(full)
	return full[:min(len(full), link.MaxFull)]
}
