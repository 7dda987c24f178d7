package engine

import (
	"time"

	"github.com/relay/relay/internal/store"
)

// flapMemory is how long a link must stay up for its next failure to be a new one. It is longer than a request's usual time-out.
const flapMemory = 2 * time.Minute

// A flapping tells a link that has recovered from one that only connects and fails again.
type flapping struct {
	// firstDown is its first failure since it last moved a message, and lastUp when it last connected.
	firstDown, lastUp time.Time
	// again says that it has connected and failed again since firstDown.
	again bool
}

func (f *flapping) wentDown(now time.Time) {
	f.again = now.Sub(f.lastUp) < flapMemory && !f.firstDown.IsZero()
	if !f.again {
		f.firstDown = now
	}
}

// stuckSince is zero unless a link that is connected now has been failing all the same.
func (f *flapping) stuckSince(now time.Time) time.Time {
	if f.again && now.Sub(f.lastUp) < flapMemory {
		return f.firstDown
	}
	return time.Time{}
}

// moved notes that a message has got through.
func (c *control) moved() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flapping = flapping{}
}

// showStuck has a flapping link show as down while it has work, or each connection would end its alert.
func (s *LinkStatus) showStuck(r *rules) {
	hasWork := s.Backlog > 0
	switch _, name := splitQueue(store.Queue(s.Name)); s.Kind {
	case PeerLink:
		// Its backlog includes what the peer already has.
		hasWork = s.Unconfirmed > 0
	case Source:
		// Only a Kafka source has recipients. The others are up once a whole exchange has worked.
		hasWork = r.Sources[name] != nil
	case Kafka, Webhook, AS4, Mailbox:
	}
	if hasWork && s.Health == Up && !s.stuckSince.IsZero() {
		s.Health, s.Since = Down, s.stuckSince.UTC()
	}
}
