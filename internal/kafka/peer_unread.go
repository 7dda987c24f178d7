package kafka

import (
	"cmp"
	"maps"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A reader must take all that is in its topic, in order, and names a flow as full only once it has read it. So
// a writer never puts more in the topic than its peer has room for, and no one flow gets all of that.
// A mistake here costs only time: what is held back waits in the journal.

const (
	// leastPeerRoom keeps flows moving, whose backlog is small, when others have filled the peer's quota.
	leastPeerRoom = 2 << 20
	// leastPeerBatch is what a batch may hold however little room is left.
	leastPeerBatch = 64 << 10
	// leastCharge is the least that a node counts for a message besides its payload.
	leastCharge = 256
	// maxUnreadFlows bounds the flows in an unreadPart, which goes with every mark. The largest are kept.
	maxUnreadFlows = 32
	// unreadPerRecipient is how many times what is left a recipient's or a sender's messages may take. A flow's may take as much as is left.
	unreadPerRecipient = 3
)

// unreadMessages are those that a writer has committed, and that its peer has not said it has read. They are in
// two parts, so that the older can be forgotten while the newer grows. Its JSON is a stored format.
type unreadMessages struct {
	Older unreadPart `json:"older,omitzero"`
	Newer unreadPart `json:"newer,omitzero"`
}

type unreadPart struct {
	Bytes int64 `json:"bytes"`
	// Flows has the bytes of flows, and Recipients those of all flows to a recipient, or from a sender.
	Flows      map[link.Flow]int64 `json:"flows"`
	Recipients map[link.Flow]int64 `json:"recipients"`
	// Through is peerMark.Written after its last message, or nil until that is committed.
	Through map[int32]uint64 `json:"through"`
}

// add counts a message whose envelope is encoded in so many bytes.
func (u *unreadMessages) add(e *hop.Envelope, envelopeBytes int) {
	part := &u.Newer
	if part.Bytes == 0 {
		part.Flows, part.Recipients = map[link.Flow]int64{}, map[link.Flow]int64{}
	}
	charge := e.Size + int64(max(envelopeBytes, leastCharge))
	part.Bytes += charge
	part.Through = nil
	addToLargest(part.Flows, link.FlowOf(e.From, e.To), charge)
	addToLargest(part.Recipients, link.FlowOf("", e.To), charge)
	addToLargest(part.Recipients, link.FlowOf(e.From, ""), charge)
}

func addToLargest(bytes map[link.Flow]int64, flow link.Flow, more int64) {
	if bytes[flow] == 0 && len(bytes) >= maxUnreadFlows {
		smallest := flow
		for other, size := range bytes {
			if smallest == flow || cmp.Or(cmp.Compare(size, bytes[smallest]), cmp.Compare(other, smallest)) < 0 {
				smallest = other
			}
		}
		delete(bytes, smallest)
	}
	bytes[flow] += more
}

// committing is told the serials of the transaction that holds what was added.
func (u *unreadMessages) committing(written map[int32]uint64) {
	if u.Newer.Bytes > 0 && u.Newer.Through == nil {
		u.Newer.Through = maps.Clone(written)
	}
}

// forget takes the peer's last serial in each partition.
func (u *unreadMessages) forget(read []uint64) {
	if u.Newer.isWithin(read) && u.Newer.Bytes > 0 {
		*u = unreadMessages{}
	} else if u.Older.isWithin(read) {
		*u = unreadMessages{Older: u.Newer}
	}
}

func (p *unreadPart) isWithin(read []uint64) bool {
	for partition, number := range p.Through {
		if int(partition) >= len(read) || read[partition] < number {
			return false
		}
	}
	return true
}

func (u *unreadMessages) bytes() int64 { return u.Older.Bytes + u.Newer.Bytes }

// beyondShare returns the flows, recipients and senders that have their share of the peer's room.
func (u *unreadMessages) beyondShare(room int64) []link.Flow {
	left := room - u.bytes()
	flows := atLeast(left, u.Older.Flows, u.Newer.Flows)
	return append(flows, atLeast(left*unreadPerRecipient, u.Older.Recipients, u.Newer.Recipients)...)
}

func atLeast(bytes int64, older, newer map[link.Flow]int64) (flows []link.Flow) {
	for _, part := range []map[link.Flow]int64{older, newer} {
		for flow := range part {
			if older[flow]+newer[flow] >= bytes {
				flows = append(flows, flow)
			}
		}
	}
	slices.Sort(flows)
	return slices.Compact(flows)
}

// holdBack keeps back the flows that the peer has named, and those that it would name if it had read all.
// It also keeps back the payloads that the peer would then have no room for.
func (s *peerSender) holdBack() {
	if s.peer.room == nil {
		return
	}
	held := s.far.Full
	s.feed.most = 0
	if s.far.Room > 0 {
		held = slices.Concat(held, s.state.Unread.beyondShare(s.far.Room))
		// A batch is chosen before the one ahead of it is counted.
		s.feed.most = max((s.far.Room-s.state.Unread.bytes())/8, leastPeerBatch)
	}
	s.peer.room.HoldBack(held)
	sent, begun := s.state.Unread.bytes(), map[hop.Digest]int64{}
	for _, u := range s.state.Ahead {
		sent += u.Offset
		begun[u.Digest] = u.Offset
	}
	s.peer.room.KeepWithin(link.Space{Payloads: s.far.Payloads, Numbered: s.far.Numbered, Gaps: s.far.Gaps}, sent, begun)
}

// needsReport reports whether the writer would soon hold flows or payloads back, unless its peer says how far it has read.
func (s *peerSender) needsReport() bool {
	return s.far.Room > 0 && s.state.Unread.bytes() > s.far.Room/4
}

// readOfPeer returns the last serial that this node has read in each partition, of the peer's epoch.
func (s *peerSender) readOfPeer() (read []uint64, err error) {
	last := lastSerials{}
	if _, err := loadCheckpoint(s.peer.store, s.peer.key("serials"), &last); err != nil {
		return nil, err
	}
	for partition, got := range last {
		if got.Writer == s.far.Epoch && got.Reader == s.state.Epoch {
			read = append(read, make([]uint64, max(int(partition)+1-len(read), 0))...)
			read[partition] = got.Number
		}
	}
	return read, nil
}
