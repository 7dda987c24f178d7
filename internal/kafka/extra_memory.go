package kafka

import "github.com/relay/relay/internal/memory"

const (
	// leastExtraBytes is what a transaction may hold of outcomes, or of fragments, when there is no room.
	leastExtraBytes = 64 << 10
	// extraCopies is how often those are held: as read, and as encoded for Kafka.
	extraCopies = 2
)

// An extraMemory counts the outcomes or fragments of a transaction, which are in no batch of the queue's.
// It never waits, since its link may hold the batches that it would wait for.
type extraMemory struct {
	claim *memory.Claim
	used  int64
}

func (s *session) newExtraMemory() *extraMemory {
	return &extraMemory{claim: s.checkpoints.Memory().Links.Empty(s.ledger.id)}
}

// grow returns how many of the wanted bytes may be read. That is zero only if some are used already.
func (m *extraMemory) grow(wanted int64) int64 {
	for !m.claim.Resize((m.used + wanted) * extraCopies) {
		if m.used > 0 {
			return 0
		}
		if wanted <= leastExtraBytes {
			break
		}
		wanted = max(wanted/2, leastExtraBytes)
	}
	return wanted
}

// use keeps so many more bytes, and gives back the rest of what grow has claimed.
func (m *extraMemory) use(bytes int) {
	m.used += int64(bytes)
	m.claim.Resize(m.used * extraCopies)
}
