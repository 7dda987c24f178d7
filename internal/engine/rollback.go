package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A node may have started on an older copy of its disk, and so may have sent what it takes for unsent.
// It learns that when it first meets its peer: the channel then starts over. Such a message may have been
// delivered, so its expiry waits for that meeting, and after a start-over is left to the peer.
// Nothing on the disk tells a restart from a rollback, so the wait has no end but the meeting.

// meetingPatience is how long after a start that wait is taken for usual. From then on its messages are overdue.
const meetingPatience = time.Minute

// A firstMeeting is what a peer's stream knows from its start until its channel first opens.
type firstMeeting struct {
	since time.Time
	// through is the last position at the start, and zero once the channel has opened.
	through atomic.Uint64
}

func (m *firstMeeting) await(r store.Reader) {
	m.since = time.Now()
	m.through.Store(r.Count(store.Positions))
}

// suspectRollback leaves to the peer the expiry of all that was there at the start, unless the two have met since.
func (s *stream) suspectRollback(ctx context.Context) error {
	through := s.meeting.through.Load()
	if through == 0 || !s.postponesResent() {
		return nil
	}
	return s.engine.update(ctx, func(c *change) error {
		c.SetCount(s.queue.MaybeSent(), through)
		return nil
	})
}

// mayHaveLeft reports whether a record may have gone to its peer before the node was rolled back.
func mayHaveLeft(r store.Reader, queue store.Queue, record *store.Record) bool {
	return queue.LeadsToPeer() && record.Position <= r.Count(queue.MaybeSent())
}

// leavesExpiryToPeer reports whether an expired message may not fail yet. It sets a timer if that can change.
func (c *change) leavesExpiryToPeer(m message) bool {
	route := c.rules.routeOf(m.Record)
	if route == nil || route.Kind != PeerLink || m.Position == 0 {
		return false
	}
	queue := route.queue(m.Envelope.To)
	link := c.engine.links.get(string(queue))
	if link == nil || !link.stream.postponesResent() || m.Position > link.stream.meeting.through.Load() {
		return mayHaveLeft(c.Reader, queue, m.Record)
	}
	waited := time.Since(link.stream.meeting.since)
	if waited > meetingPatience && !m.identity.Overdue {
		c.markOverdue(m, hop.Errorf(hop.Expired, "its time is up, but peer %q has not been reached since this node started, and may have it", route.Name))
	}
	c.recheckExpiry(m.Ref(), waited)
	return true
}
