package engine

import (
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A flow is named as full only once its messages have arrived, and one payload may be too much by itself.
// So a node also tells its peer how many bytes of payloads it has room for. What is larger waits on the peer's siding.

const (
	// payloadShare is how many times what it leaves of the peer's room a payload may be.
	payloadShare = 7
	// leastPayloadRoom keeps other flows moving when one has filled the quota.
	leastPayloadRoom = 2 << 20
	// smallPayload is the size up to which a message waits only with its flow.
	smallPayload = 16 << 10
	// maxListedGaps bounds the groups that a node lists for its peer.
	maxListedGaps = 256
)

// quotaLimit is the backlog that a peer with shares never passes. A payload may be larger than the whole quota,
// and the peer's other flows must still get through.
func (a *allowance) quotaLimit(largest int64) int64 { return a.quota + maxQuotaOverrun + largest }

func (p *peerRoom) Space(uploads string, largest int64) (space link.Space) {
	e := p.link.engine
	_, peer := splitQueue(store.Queue(p.link.name))
	allowed := e.rules().peerAllowance(peer)
	// If the journal cannot be read, it takes no messages either.
	_ = e.view(func(r store.Reader) {
		held, free := backlogOfPeer(r, peer), e.freeSpace(r)
		for _, stored := range r.FragmentsUnder(uploads) {
			free += stored.Size
		}
		left := allowed.leftOf(held, free)
		// An upload may take as much as it leaves free.
		most := withinPayloadShare(free / 2)
		if !allowed.sharesDisk {
			most = min(most, allowed.quotaLimit(largest)-maxQuotaOverrun/2-held.whole)
		}
		switch {
		case allowed.sharesDisk:
			space.Payloads = withinPayloadShare(left)
		case allowed.withMargin(left) > 0:
			// A payload only has to begin within the quota.
			space.Payloads = most
		default:
			space.Payloads = min(most, leastPayloadRoom)
		}
		if e.mayLackNumber(r, peer) {
			space.Numbered = max(most, leastPayloadRoom)
		}
	})
	// Zero would say nothing.
	space.Payloads = max(space.Payloads, 1)
	return space
}

func withinPayloadShare(room int64) int64 { return room - room/(payloadShare+1) }

func backlogOfPeer(r store.Reader, peer string) backlog {
	return backlogOf(r, &store.Record{Account: store.FlowAccount(store.RecipientAccount("peer/"+peer, ""), "")})
}

// mayLackNumber reports whether a peer's backlog could be waiting for a number, here or at a later hop. It would then never
// make room for that number, nor for a later one that stands ahead of it at the peer. So a doubt counts as a yes.
func (e *Engine) mayLackNumber(r store.Reader, peer string) bool {
	for range r.Gaps("") {
		return true
	}
	return e.rules().leadsOnFrom(peer)
}

// leadsOnFrom reports whether a peer's messages may go on to another, where this node sees no gaps.
func (r *rules) leadsOnFrom(peer string) bool {
	return slices.ContainsFunc(r.Routes, func(route Route) bool { return route.Kind == PeerLink && route.Name != peer })
}

// Gaps never returns part of a list: a group that it lacked could wait for ever.
func (p *peerRoom) Gaps() (groups []link.Group) {
	e := p.link.engine
	_, peer := splitQueue(store.Queue(p.link.name))
	if e.rules().leadsOnFrom(peer) {
		return nil
	}
	err := e.view(func(r store.Reader) {
		for lane := range r.Gaps("") {
			groups = append(groups, link.GroupOf(lane.Group()))
			if len(groups) > maxListedGaps {
				return
			}
		}
	})
	if err != nil || len(groups) > maxListedGaps {
		return nil
	}
	return groups
}

// A farSpace is what the peer last said of its room for payloads, less what was sent since. A nil one sets no limit.
type farSpace struct {
	link.Space
	begun map[hop.Digest]int64
}

func (p *peerRoom) KeepWithin(space link.Space, sent int64, begun map[hop.Digest]int64) {
	if space.Payloads == 0 {
		p.far.Store(nil)
		return
	}
	space.Payloads -= sent
	space.Numbered -= sent
	p.far.Store(&farSpace{space, begun})
}

// rest returns how much of a payload has yet to be sent.
func (f *farSpace) rest(e *hop.Envelope) int64 {
	if f == nil {
		return e.Size
	}
	return e.Size - f.begun[e.Digest]
}

// fits reports whether the peer has room for a payload after so many other bytes.
func (f *farSpace) fits(e *hop.Envelope, ahead int64) bool {
	if f == nil || e.Size <= smallPayload {
		return true
	}
	needed := ahead + f.rest(e)
	return needed <= f.Payloads || needed <= f.Numbered && f.mayAwait(e)
}

// mayAwait reports whether the peer's backlog could be waiting for a message, or for one behind it in its group.
func (f *farSpace) mayAwait(e *hop.Envelope) bool {
	return e.Sequence != 0 && (len(f.Gaps) == 0 || slices.Contains(f.Gaps, link.GroupOf(e.From, e.To, e.Group)))
}

func (p *peerRoom) errNoSpace(e *hop.Envelope) *hop.Error {
	_, peer := splitQueue(store.Queue(p.link.name))
	return hop.Errorf(hop.QuotaExceeded, "peer %q has no room for a payload of %d bytes, within its quota or share of the node's disk", peer, e.Size)
}

// pendingBytes returns the size of the payloads that were offered, and that the peer's room may not count yet. It needs the gate.
func (s *stream) pendingBytes() (bytes int64) {
	for _, e := range s.pending {
		bytes += e.Envelope.Size
	}
	return bytes
}
