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
	return claimNow(m.budget.Transfers, earlyBatches, size, size)
}

func (m peerMemory) Outgoing(least, most int64) link.Claim {
	return claimNow(m.budget.Links, m.holder, least, most)
}

func claimNow(pool *memory.Pool, holder string, least, most int64) link.Claim {
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	claim, err := pool.ClaimUpTo(impatient, holder, least, most)
	if err != nil {
		return nil
	}
	return claim
}
