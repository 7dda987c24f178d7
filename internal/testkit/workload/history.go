package workload

import (
	"crypto/sha256"
	"sync"
)

// A History is what senders and recipients saw. It keeps digests, not payloads.
// The zero value is empty, and it is safe for concurrent use.
type History struct {
	mu           sync.Mutex
	sent         []sighting
	acknowledged map[string]bool
	arrivals     []arrival
	received     map[string]bool
	fates        map[string]fate
	backlog      []string
}

type sighting struct {
	id, group string
	digest    [sha256.Size]byte
}

type arrival struct {
	sighting
	settled bool
	// repeatable says that it came by a way that may repeat a message until the next of its group.
	repeatable bool
	// askedAt is how many arrivals there were when the recipient asked for this one.
	askedAt int
}

func sight(m Message) sighting {
	return sighting{id: m.ID, group: m.Group, digest: sha256.Sum256(m.Payload)}
}

// Sent records m before the first attempt to send it. The calls for a group give its order.
func (h *History) Sent(m Message) {
	s := sight(m)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent = append(h.sent, s)
}

// Acknowledged records that the sender was told that the message is safe.
func (h *History) Acknowledged(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.acknowledged == nil {
		h.acknowledged = map[string]bool{}
	}
	h.acknowledged[id] = true
}

// Received records that m reached its recipient for good.
func (h *History) Received(m Message) { h.Offered(m)() }

// Called records a webhook's call that the recipient accepted. It may be repeated until the group has gone on.
func (h *History) Called(m Message) { h.offer(true, h.arrived(), m)() }

// Offered records that the recipient was shown messages under a lease, so they
// may come again. Once the node has confirmed the lease's acknowledgement, call
// settle: they then count as received when they were offered, and must not come again.
func (h *History) Offered(messages ...Message) (settle func()) { return h.Pulling()(messages...) }

// Pulling is called before a pull, and returns Offered for its answer. That answer may be so slow that its
// lease runs out and another reader sees the messages first, which is no repeat after their acknowledgement.
func (h *History) Pulling() (offered func(...Message) (settle func())) {
	askedAt := h.arrived()
	return func(messages ...Message) func() { return h.offer(false, askedAt, messages...) }
}

func (h *History) arrived() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.arrivals)
}

func (h *History) offer(repeatable bool, askedAt int, messages ...Message) (settle func()) {
	offer := make([]arrival, len(messages))
	for i, m := range messages {
		offer[i] = arrival{sighting: sight(m), repeatable: repeatable, askedAt: askedAt}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	first := len(h.arrivals)
	h.arrivals = append(h.arrivals, offer...)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.received == nil {
			h.received = map[string]bool{}
		}
		for i := range offer {
			h.arrivals[first+i].settled = true
			h.received[offer[i].id] = true
		}
	}
}

// Progress returns how many distinct messages have been acknowledged, and how many received.
func (h *History) Progress() (acknowledged, received int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.acknowledged), len(h.received)
}
