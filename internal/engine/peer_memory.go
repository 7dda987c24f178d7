package engine

import (
	"context"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// earlyBatches is the holder for all peers' batches that wait for an earlier one. Without room, those wait unread.
const earlyBatches = reservedPrefix + "early batches"

// largestEarlyBatch keeps one peer from taking much more than its own share that way.
const largestEarlyBatch = 2 << 20

// PeerMemory returns a peer's part of the node's budget.
func (e *Engine) PeerMemory(peer string) link.PeerMemory {
	return peerMemory{&e.memory, linkName(PeerLink, peer)}
}

type peerMemory struct {
	budget *memory.Budget
	// holder is not that of the link's messages. One of those may wait for its fragments, and must not have their room.
	holder string
}

func (m peerMemory) Incoming(ctx context.Context, size int64) (link.Claim, error) {
	claim, err := m.budget.Transfers.Claim(ctx, m.holder, size)
	if err != nil {
		return nil, err
	}
	return claim, nil
}

func (m peerMemory) Early(size int64) link.Claim {
	if size > largestEarlyBatch {
		return nil
	}
	return claimOrNil(m.budget.Transfers.ClaimNow(earlyBatches, size, size))
}

func (m peerMemory) Outgoing(least, most int64) link.Claim {
	return claimOrNil(m.budget.Links.ClaimNow(m.holder, least, most))
}

// claimOrNil keeps a nil pointer from becoming an interface that is not nil.
func claimOrNil(claim *memory.Claim) link.Claim {
	if claim == nil {
		return nil
	}
	return claim
}
