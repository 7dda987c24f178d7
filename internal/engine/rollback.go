package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store"
)

// A node may have started on an older copy of its disk, and so may have sent what it takes for unsent.
// It learns that when it first meets its peer: the channel then starts over. Such a message may have been
// delivered, so its expiry waits for that meeting, and after a start-over is left to the peer.

// meetingPatience bounds that wait, since an ordinary restart must not keep a sender from hearing of an expiry.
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

// leavesExpiryToPeer reports whether an expired record may not fail yet. It sets a timer if that can change.
func (c *change) leavesExpiryToPeer(record *store.Record) bool {
	route := c.rules.routeOf(record)
	if route == nil || route.Kind != PeerLink || record.Position == 0 {
		return false
	}
	queue := route.queue(record.Envelope.To)
	if mayHaveLeft(c.Reader, queue, record) {
		return true
	}
	link := c.engine.links.get(string(queue))
	if link == nil || !link.stream.postponesResent() {
		return false
	}
	meeting := &link.stream.meeting
	if record.Position > meeting.through.Load() || time.Since(meeting.since) > meetingPatience {
		return false
	}
	c.setTimer(c.now.Add(expiryRecheck), store.ExpiryTimer, record.Ref().Text())
	return true
}
