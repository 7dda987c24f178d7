package kafka

import (
	"context"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A greeting names the flows that its writer has no room for, and the peer then holds those back. What the peer
// had written before it heard is still taken: it counts as forwarded, so Kafka may have the only copy.
// The peer keeps that within this node's room; see unreadMessages.

func (p *Peer) full() []link.Flow {
	if p.room == nil {
		return nil
	}
	return p.room.Full()
}

func (p *Peer) space() link.Space { return p.room.Space(p.uploadKey(""), p.options.MaxPayload) }

// spaceHasChanged reports whether the room for payloads has doubled or halved since the last greeting.
// A smaller change waits for the next roll call.
func (s *peerSender) spaceHasChanged() bool {
	if s.peer.room == nil {
		return false
	}
	now, announced := s.peer.space().Payloads, s.announced.Payloads
	return now/2 > announced || announced/2 > now
}

// A roomIntake is the store as a peer's reader sees it.
type roomIntake struct {
	PeerStore
	peer *Peer
}

func (in *roomIntake) Accept(ctx context.Context, request link.Request) ([]hop.Receipt, error) {
	far, _, err := in.peer.farGreeting()
	if err != nil {
		return nil, err
	}
	request.HoldsBack, request.Forwarded = far.HoldsBack && in.peer.room != nil, true
	request.Largest = in.peer.options.MaxPayload
	receipts, err := in.PeerStore.Accept(ctx, request)
	if far.NeedsReport || len(in.peer.full()) > 0 {
		in.peer.noteGreeting()
	}
	return receipts, err
}
