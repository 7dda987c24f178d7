package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A greeting names the flows that its writer has no room for, and the peer then holds those back. What the peer
// had written before it heard may stand in the way of its other flows. A reader gets past that by starting over.

// roomPatience is how long refusals may go on before that. A pause as long ends a run of them.
const roomPatience = 5 * time.Second

func (p *Peer) full() []link.Flow {
	if p.room == nil {
		return nil
	}
	return p.room.Full()
}

// A roomIntake is the store as a peer's reader sees it.
type roomIntake struct {
	PeerStore
	peer *Peer
	// firstRefusal and lastRefusal are those of the latest run.
	firstRefusal, lastRefusal time.Time
}

// Accept returns a *breach once a full flow has been in the way for too long.
func (in *roomIntake) Accept(ctx context.Context, request link.Request) ([]hop.Receipt, error) {
	far, _, err := in.peer.farGreeting()
	if err != nil {
		return nil, err
	}
	request.HoldsBack = far.HoldsBack && in.peer.room != nil
	receipts, err := in.PeerStore.Accept(ctx, request)
	full := in.peer.full()
	if len(full) > 0 {
		in.peer.noteGreeting()
	}
	index, refused := overQuotaAt(err)
	if !refused || !request.HoldsBack {
		return receipts, err
	}
	if time.Since(in.lastRefusal) > roomPatience {
		in.firstRefusal = time.Now()
	}
	in.lastRefusal = time.Now()
	m := &request.Messages[index]
	// A flow that is not named would only be in the way again.
	named := slices.Contains(full, link.FlowOf(m.From, m.To)) || slices.Contains(full, link.FlowOf("", m.To))
	if named && time.Since(in.firstRefusal) > roomPatience {
		return nil, &breach{fmt.Sprintf("messages from %.100q to %.100q have no room, and are in the way of others", m.From, m.To), lostInKafka}
	}
	return nil, err
}
