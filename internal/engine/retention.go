package engine

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// A settled record is shelved under the time at which it is to go. When retention changes, housekeeping
// walks the shelf and works those times out again.

// A step of the walk reads about so many records or bytes, whichever comes first.
const (
	reshelveRecords = 2000
	reshelveBytes   = 16 << 20
)

func (r *rules) hashRetention() []byte {
	sum := sha256.New()
	fmt.Fprintf(sum, "%d\n", r.topic.Retention)
	for _, route := range r.Routes {
		fmt.Fprintf(sum, "%q %d\n", route.To, route.Retention)
	}
	return sum.Sum(nil)
}

// retentionWalk moves entries that it has read before. Only housekeeping takes entries off the shelf, so they stay as they were read.
func (r *rules) retentionWalk() walk {
	step := func(in store.Reader, position []byte) (func(*change), []byte) {
		s := reshelving{rules: r, moves: map[*store.Retained][]*store.Retained{}}
		s.read(in, position)
		return s.write, s.next
	}
	return walk{"engine/retention", r.retentionDigest, store.RecordShelf.Start(), step}
}

// A reshelving is one step of the walk.
type reshelving struct {
	rules *rules
	// moves has what replaces each entry that is wrong.
	moves map[*store.Retained][]*store.Retained
	// next is nil at the end of the shelf.
	next           store.ShelfPosition
	records, bytes int
}

func (s *reshelving) read(r store.Reader, from store.ShelfPosition) {
	for retained := range r.ShelvedFrom(from) {
		if parts := s.split(r, retained); len(parts) > 1 || parts[0].Due != retained.Due {
			s.moves[retained] = parts
		}
		if s.records >= reshelveRecords || s.bytes >= reshelveBytes {
			s.next = retained.Next()
			return
		}
	}
}

func (s *reshelving) write(c *change) {
	for old, parts := range s.moves {
		c.Reshelve(old, parts)
	}
}

// split sorts an entry's records by when they now fall due. One queue can serve several routes.
func (s *reshelving) split(r store.Reader, retained *store.Retained) []*store.Retained {
	parts, whole := map[store.Time]*store.Retained{}, true
	// One change has settled them all.
	var settled *store.Run
	picker := r.Pick(retained.Queue)
	for number := range store.Numbers(retained.Spans) {
		s.records++
		record := picker.Record(number)
		if settled == nil {
			settled = r.Run(retained.Queue, store.Settled, number)
		}
		if record == nil || settled == nil {
			whole = false
			continue
		}
		s.bytes += len(record.Data)
		due := s.rules.due(record, settled.At, retained.Due)
		due = max(due, settled.At.Add(s.rules.leastRetention(retained.Queue, record)))
		if parts[due] == nil {
			parts[due] = &store.Retained{Queue: retained.Queue, Due: due}
		}
		parts[due].Add(number, record)
	}
	if len(parts) == 0 {
		return []*store.Retained{retained}
	}
	// After a salvage, the entry may be all that knows of a lost record's payload. So it stays in one piece.
	if !whole || len(parts) == 1 {
		moved := *retained
		moved.Due = slices.Min(slices.Collect(maps.Keys(parts)))
		return []*store.Retained{&moved}
	}
	for _, part := range parts {
		part.Spans = store.Join(part.Spans)
	}
	return slices.Collect(maps.Values(parts))
}

// due returns when a settled record is to go. One whose route or subscription is gone is never kept longer than was planned.
func (r *rules) due(record *store.Record, settled, planned store.Time) store.Time {
	if route := cmp.Or(r.routeOf(record), r.wayOut(record)); route != nil {
		return settled.Add(r.retentionOf(record, route))
	}
	return min(planned, settled.Add(r.retentionFor(record.Envelope.To)))
}

// retentionOf returns how long a record that went by a route is kept. A copy is kept as long as
// its original, whatever recipient its subscription names by now. The way back to a peer has no retention of its own.
func (r *rules) retentionOf(record *store.Record, route *Route) time.Duration {
	if record.Copy != nil || route.Kind == PeerLink && route == r.backs[route.Name] {
		return r.retentionFor(record.Envelope.To)
	}
	return route.Retention
}

// leastRetention is how long a record is kept whatever the retention. Nothing acknowledges a reply that was
// written to its caller's connection, so it stays for a caller that never read it and repeats its request.
func (r *rules) leastRetention(queue store.Queue, record *store.Record) time.Duration {
	if queue != handedOver {
		return 0
	}
	caller, replier := record.Envelope.To, record.Envelope.From
	return min(replyMemory, r.terms(caller, replier).Window.Time)
}

func (r *rules) retentionFor(recipient string) time.Duration {
	return cmp.Or(r.match(recipient), &r.topic).Retention
}
