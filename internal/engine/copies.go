package engine

import (
	"crypto/rand"
	"strconv"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A copier is one version of a subscription.
type copier struct {
	*subscriber
	way     *way
	version uint64
	// orphaned, if set, makes dead letters of its copies.
	orphaned *hop.Error
}

// serve acts on a verdict. If the subscription misses the message, it returns what the trail is to say.
func (c *change) serve(by copier, original *store.Record, v verdict, shared uint64) *hop.Error {
	switch {
	case v.err != nil:
		reason := v.err.Error()
		if c.rules.retentionFor(original.Envelope.To) == 0 {
			reason = "the filter's error may quote the payload, and is not kept because the recipient's retention is 0"
		}
		c.miss(by, store.FilterFailed, original, reason)
		return errFilterFailed
	case !v.matches:
	case by.isFullFor(c.Reader, original.Envelope.From):
		c.missForQuota(by, original)
		return errMissedForRoom
	default:
		c.makeCopy(by, original, shared)
	}
	return nil
}

// dropQuotes deletes the errors that filters gave for a message, and reports whether any was kept.
func (c *change) dropQuotes(ref Ref) (dropped bool) {
	for number := range c.rules.subscribers.byNumber {
		misses, changed := c.Misses(number, store.FilterFailed), false
		for _, miss := range []*store.Miss{misses.First, misses.Last} {
			if miss != nil && miss.From == ref.From && miss.ID == ref.ID {
				miss.Reason = "the filter's error may quote the payload, and is not kept because the message was discarded"
				changed = true
			}
		}
		if changed {
			c.PutMisses(number, store.FilterFailed, misses)
			dropped = true
		}
	}
	return dropped
}

func (c *change) missForQuota(by copier, original *store.Record) {
	c.miss(by, store.OverQuota, original, "the copies that wait had used up the quota of "+strconv.FormatInt(by.quota, 10)+" bytes")
}

// missed gathers the messages that a subscription misses in one change, for one reason.
type missed struct {
	count       uint64
	first, last store.Miss
}

func (c *change) miss(by copier, kind store.MissKind, original *store.Record, reason string) {
	p := c.progressOf(by.subscriber)
	m := &p.failed
	if kind == store.OverQuota {
		m = &p.overQuota
	}
	m.last = store.Miss{From: original.Envelope.From, ID: original.Envelope.ID, Version: by.version, Reason: reason}
	if m.count == 0 {
		m.first = m.last
	}
	m.count++
}

func (c *change) writeMisses(s *subscriber, kind store.MissKind, m *missed) {
	if m.count == 0 {
		return
	}
	now := c.now.Time()
	for _, miss := range []*store.Miss{&m.first, &m.last} {
		miss.At, miss.Reason = now, clip(miss.Reason, maxReason)
	}
	before := c.AddMisses(s.Number, kind, store.Misses{Count: m.count, First: &m.first, Last: &m.last}).Last
	// A filter's error may quote the payload, so only a full subscription is logged.
	if kind == store.OverQuota && (before == nil || !before.At.Truncate(downLogInterval).Equal(now.Truncate(downLogInterval))) {
		c.filled = append(c.filled, s)
	}
}

func (c *change) makeCopy(by copier, original *store.Record, shared uint64) {
	occasion := strconv.FormatUint(by.Number, 10)
	record := derive(original, hop.Copy, occasion)
	// An id can be used again while the copy of its first message still waits.
	if c.remembered(record.Ref()) != nil {
		record = derive(original, hop.Copy, occasion+" "+strconv.FormatUint(original.Position, 10))
		// The sender can foresee that id too, and give it to a message of its own.
		if c.remembered(record.Ref()) != nil {
			record = derive(original, hop.Copy, rand.Text())
		}
	}
	record.Envelope.Subscription, record.Envelope.SubscriptionVersion, record.Back = by.Name, by.version, ""
	if lacksTurn(original) {
		keepNumber(&record, original)
	}
	record.Use = original.Use
	// A circle can lead through a subscription's webhook.
	record.Envelope.Hops = original.Envelope.Hops
	record.Shared = shared
	c.KeepShared(shared)
	by.way.bind(&record)
	a := &arrival{origin: origin{way: fromNode}, record: record, terms: c.rules.terms(record.Envelope.From, record.Envelope.To), fresh: true}
	c.Add(store.CopiesMade(by.Number), 1)
	if by.orphaned != nil {
		c.keepFailed(a, by.orphaned)
		return
	}
	if _, _, err := c.store(a, true); err != nil {
		c.Abort(err) // it needs no right and no room, and has a way
	}
}

// keepNumber lets a subscriber sort the copies that are made before the last hop, in the order of arrival.
// Such a copy waits for no turn, since a filter leaves gaps.
func keepNumber(derived, original *store.Record) {
	derived.Envelope.Sequence, derived.Envelope.Last = original.Envelope.Sequence, original.Envelope.Last
	derived.Sequenced = true
}

func (w *way) bind(record *store.Record) {
	record.Copy, record.Account = new(w.copy), w.accountOf(record.Envelope.From)
}

// again derives a replay. That of a copy goes where the subscription now leads.
func (c *change) again(record *store.Record, occasion string) store.Record {
	replay := derive(record, hop.Replay, occasion)
	if replay.Copy = record.Copy; record.Copy != nil {
		keepNumber(&replay, record)
		if s, _ := c.rules.wayOf(record.Copy); s != nil {
			s.present().bind(&replay)
		}
	}
	return replay
}

// isStray reports whether a record belongs at another home, or is a copy that now belongs in another queue.
func (r *rules) isStray(queue store.Queue, record *store.Record) bool {
	if away := r.isAway(record); away || record.Copy == nil {
		return away
	}
	s, w := r.wayOf(record.Copy)
	return s != nil && (w.fixed != queue || s.Discarding)
}

func (r *rules) isDiscarded(record *store.Record) bool {
	if record.Copy == nil {
		return false
	}
	s, _ := r.wayOf(record.Copy)
	return s != nil && s.Discarding
}

// deadline returns when a record fails unless it is delivered, or zero. A copy's follows its policy.
func (r *rules) deadline(record *store.Record) time.Time {
	if r.mayBeFurtherOn(record) {
		return time.Time{}
	}
	deadline := record.Envelope.Expires
	if record.Copy != nil && !record.Copy.Timeless {
		if _, w := r.wayOf(record.Copy); w != nil && w.expiry > 0 {
			if own := record.StoredAt.Add(w.expiry).Time(); deadline.IsZero() || own.Before(deadline) {
				return own
			}
		}
	}
	return deadline
}
