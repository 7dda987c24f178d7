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
	// leastUpload is what an unfinished upload counts for. Even an empty one takes a file.
	leastUpload = 64 << 10
	// maxGapsRead bounds the search for a peer's missing numbers.
	maxGapsRead = 1024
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
		onDisk := withinPayloadShare(free / 2)
		switch toLimit := allowed.quotaLimit(largest) - maxQuotaOverrun/2 - held.whole; {
		case allowed.sharesDisk && left > 0:
			space.Payloads, space.ForMissing = withinPayloadShare(left), onDisk
		case allowed.sharesDisk:
		case allowed.withMargin(left) > 0:
			// A payload only has to begin within the quota.
			space.Payloads = min(onDisk, toLimit)
		default:
			space.Payloads, space.ForMissing = min(onDisk, leastPayloadRoom), min(onDisk, toLimit)
		}
		if space.Payloads < min(space.ForMissing, largest) {
			space.Missing = e.missingNumbers(r, peer)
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

// missingNumbers returns those that the groups of a peer's senders wait for.
func (e *Engine) missingNumbers(r store.Reader, peer string) (missing []link.Flow) {
	senders, read := e.rules().Peers[peer].MaySendAs, 0
	for lane := range r.Gaps("") {
		read++
		if read > maxGapsRead || len(missing) == link.MaxFull {
			break
		}
		if from, to, group := lane.Group(); senders.Match(from) {
			missing = append(missing, link.NumberOf(from, to, group, r.Group(lane).Next()))
		}
	}
	return missing
}

func (p *peerRoom) CheckUploads(uploads string, largest, more int64) error {
	e := p.link.engine
	_, peer := splitQueue(store.Queue(p.link.name))
	allowed := e.rules().peerAllowance(peer)
	if allowed.sharesDisk {
		// Storing a fragment checks the share of the disk.
		return nil
	}
	var unfinished, unsettled int64
	err := e.view(func(r store.Reader) {
		unsettled = backlogOfPeer(r, peer).whole
		for _, stored := range r.FragmentsUnder(uploads) {
			unfinished += max(stored.Size, leastUpload)
		}
	})
	// A backlog beyond the quota leaves room for one payload, which may be a missing number.
	if err == nil && unfinished+more+min(unsettled, allowed.quota) > allowed.quotaLimit(largest) {
		err = hop.Errorf(hop.QuotaExceeded, "%d bytes of payloads are unfinished, %d bytes are not yet delivered, and the quota is %d", unfinished, unsettled, allowed.quota)
	}
	return err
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
	space.ForMissing -= sent
	space.Missing = space.Missing[:min(len(space.Missing), link.MaxFull)]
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
	if needed <= f.Payloads {
		return true
	}
	return e.Sequence != 0 && needed <= f.ForMissing && slices.Contains(f.Missing, link.NumberOf(e.From, e.To, e.Group, e.Sequence))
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
