package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// A settled record is shelved under the time at which it is to go. When retention changes, housekeeping
// walks the shelf and works those times out again.

const (
	// retentionApplied holds the digest of the retention in force and, until all of the shelf follows it, where the walk is.
	retentionApplied = "engine/retention"
	// A step of the walk reads about so many records or bytes, whichever comes first.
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

// noteRetention begins a walk unless the shelf was made for the retention of the change's rules.
func (c *change) noteRetention() {
	digest := c.rules.retentionDigest
	if !bytes.HasPrefix(c.Checkpoint(retentionApplied), digest) {
		c.PutCheckpoint(retentionApplied, slices.Concat(digest, store.RecordShelf.Start()))
	}
}

// applyRetention goes on with the walk, if there is one, for about as long as housekeeping otherwise rests.
// It returns the earliest time at which something can fall due that it has not reached.
func (e *Engine) applyRetention(ctx context.Context) (unreached store.Time, err error) {
	for deadline := time.Now().Add(housekeepingInterval); ; {
		unreached, err = e.reshelveStep(ctx)
		if err != nil || unreached == never || time.Now().After(deadline) {
			return unreached, err
		}
	}
}

// reshelveStep reads without holding up the writer. Only housekeeping takes entries off the shelf, so they stay as they were read.
func (e *Engine) reshelveStep(ctx context.Context) (unreached store.Time, err error) {
	step := reshelving{rules: e.rules(), moves: map[*store.Retained][]*store.Retained{}}
	digest := step.rules.retentionDigest
	var was []byte
	err = e.view(func(r store.Reader) {
		was = r.Checkpoint(retentionApplied)
		if position, current := bytes.CutPrefix(was, digest); current && len(position) > 0 {
			step.read(r, position)
		}
	})
	if err != nil || bytes.Equal(was, digest) {
		return never, err
	}
	err = e.update(ctx, func(c *change) error {
		if !bytes.HasPrefix(was, digest) || !bytes.Equal(c.Checkpoint(retentionApplied), was) {
			c.noteRetention()
			return nil
		}
		for old, parts := range step.moves {
			c.Reshelve(old, parts)
		}
		c.PutCheckpoint(retentionApplied, slices.Concat(digest, step.next))
		unreached = never
		if step.next != nil {
			unreached = step.next.Due()
		}
		return nil
	})
	return unreached, err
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
// its original, whatever recipient its subscription names by now.
func (r *rules) retentionOf(record *store.Record, route *Route) time.Duration {
	if record.Copy != nil {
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
