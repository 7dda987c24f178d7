package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
)

const (
	// A message of a batch takes so much besides its bytes. Those are held twice: as read, and as encoded for the far end.
	batchMemoryPerMessage, batchMemoryPerByte = 1 << 10, 2
	// A batch leaves room for the next one to be read meanwhile.
	leastBatchMemory, mostBatchMemory = 64 << 10, memory.LinkShare / 2
)

// A budgetedStream is a stream as its transport has it: what that takes counts against the node's memory
// until it is confirmed or given up. With less room, batches are smaller.
type budgetedStream struct {
	*stream

	heldMu sync.Mutex
	held   []*heldBatch
	// starved says that Next has found no room, and that one of the held batches must end first.
	starved bool
}

// A heldBatch is the claim of the messages from first to last.
type heldBatch struct {
	first, last uint64
	claim       *memory.Claim
}

func (s *budgetedStream) Next(ctx context.Context, limit link.Limit) ([]link.Message, error) {
	holder, least, err := s.firstNeeds()
	if err != nil {
		return nil, err
	}
	// A link that holds batches must not wait here, since it may be the one to confirm them.
	patience := roomPatience
	if s.releaseEnded() {
		patience = 0
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	limit.Messages, limit.Bytes = min(limit.Messages, mostBatchMemory/batchMemoryPerMessage), min(limit.Bytes, mostBatchMemory)
	wanted := int64(limit.Messages)*batchMemoryPerMessage + limit.Bytes*batchMemoryPerByte
	claim, err := s.engine.memory.Links.ClaimUpTo(patient, holder, least, max(min(wanted, mostBatchMemory), least))
	if err != nil {
		s.heldMu.Lock()
		defer s.heldMu.Unlock()
		s.starved = len(s.held) > 0
		return nil, ctx.Err()
	}
	if room := claim.Size(); room < wanted {
		limit.Messages, limit.Bytes = int(int64(limit.Messages)*room/wanted), limit.Bytes*room/wanted
	}
	messages, err := s.stream.Next(ctx, limit)
	s.keep(messages, claim)
	return messages, err
}

// firstNeeds says whom the next batch counts against, and what its first message takes.
func (s *budgetedStream) firstNeeds() (holder string, least int64, err error) {
	s.gate.Lock()
	from := s.read + 1
	s.gate.Unlock()
	first := &store.Record{}
	err = s.engine.view(func(r store.Reader) {
		for _, raw := range r.Records(s.queue, from) {
			first = r.Decode(raw)
			break
		}
	})
	return s.engine.rules().callHolder(s.queue, first), max(s.memoryFor(first.Envelope.Size), leastBatchMemory), err
}

func (s *budgetedStream) memoryFor(payloadSize int64) int64 {
	if s.kind == PeerLink && payloadSize > link.MaxInline {
		// It stays in its file, and the link claims for each fragment.
		return batchMemoryPerMessage
	}
	return batchMemoryPerMessage + payloadSize*batchMemoryPerByte
}

// keep holds as much of a claim as the messages take.
func (s *budgetedStream) keep(messages []link.Message, claim *memory.Claim) {
	if len(messages) == 0 {
		claim.Release()
		return
	}
	var size int64
	for i := range messages {
		size += s.memoryFor(messages[i].Size) + envelopeMemory(&messages[i].Envelope) - batchMemoryPerMessage
	}
	claim.Resize(size)
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	s.held = append(s.held, &heldBatch{messages[0].Number, messages[len(messages)-1].Number, claim})
}

// releaseEnded frees the batches of which no message is in doubt any more, and reports whether others are left.
func (s *budgetedStream) releaseEnded() (holding bool) {
	// The marks say nothing of a batch that is taken after they were read.
	s.heldMu.Lock()
	earlier := slices.Clone(s.held)
	s.heldMu.Unlock()
	if len(earlier) == 0 {
		return false
	}
	confirmed, offered := s.Marks()
	return s.release(func(b *heldBatch) bool {
		return slices.Contains(earlier, b) && max(b.first, confirmed+1) > min(b.last, offered)
	})
}

// releaseAll is for a transport that has failed, and so has dropped its batches.
func (s *budgetedStream) releaseAll() { s.release(func(*heldBatch) bool { return true }) }

func (s *budgetedStream) release(ended func(*heldBatch) bool) (holding bool) {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	before := len(s.held)
	s.held = slices.DeleteFunc(s.held, func(b *heldBatch) bool {
		if !ended(b) {
			return false
		}
		b.claim.Release()
		return true
	})
	if s.starved && len(s.held) < before {
		s.starved = false
		s.changed.Fire()
	}
	return len(s.held) > 0
}

func (s *budgetedStream) Ready() <-chan struct{} {
	changed := s.changed.Wait()
	s.releaseEnded()
	s.heldMu.Lock()
	starved := s.starved
	s.heldMu.Unlock()
	if starved {
		return changed
	}
	return s.stream.Ready()
}

func (s *budgetedStream) Confirm(ctx context.Context, through uint64) error {
	defer s.releaseEnded()
	return s.stream.Confirm(ctx, through)
}

func (s *budgetedStream) Down(err error) {
	s.releaseAll()
	s.stream.Down(err)
}

func (s *budgetedStream) Run(ctx context.Context, session func(context.Context) error) {
	s.stream.Run(ctx, func(ctx context.Context) error {
		defer s.releaseAll()
		return session(ctx)
	})
}
