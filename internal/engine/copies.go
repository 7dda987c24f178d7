package engine

import (
	"strconv"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// publish has a message judged, once, by the subscriptions that are in force as it gets its turn.
// Its copies share its change, so a crash keeps all of them or neither them nor the message.
// The caller has had judgeInSteps report true.
func (c *change) publish(m message) {
	if !m.Unjudged {
		return
	}
	m.Unjudged = false
	audience := c.rules.audienceOf(m.Record)
	if audience == nil {
		return
	}
	j := c.judged
	missed, failed, shares := false, false, j.shares()
	var shared uint64
	for i, s := range audience {
		switch v := j.verdicts[i]; {
		case v.err != nil:
			failed = true
			c.miss(s, store.FilterFailed, m, v.err.Error())
		case !v.matches:
		case s.isFull(c.Reader):
			missed = true
			c.miss(s, store.OverQuota, m, "the copies that wait had used up the quota of "+strconv.FormatInt(s.quota, 10)+" bytes")
		case c.engine.exceedsDiskShare(c.Reader, c.rules, s):
			missed = true
			c.miss(s, store.OverQuota, m, "the copies that wait had used up the party's share of the node's disk")
		default:
			if shares && shared == 0 {
				shared = c.Share(m.Data)
			}
			c.makeCopy(s, m, shared)
		}
	}
	if missed {
		c.note(m, c.event(eventNotCopied, hop.Errorf(hop.QuotaExceeded, "a subscription was over its quota, and has no copy")))
	}
	if failed {
		// The sender reads the trail, and is not to learn whose filter it was, or what that asks.
		c.note(m, c.event(eventNotCopied, hop.Errorf(hop.Refused, "a subscription's filter failed on it, so that subscription has no copy")))
	}
}

// judgingCost is how many records of a change's budget one filter counts for, when the writer has to run it.
const judgingCost = 10

// spendOnCopies charges a budget for what publishing a record may cost.
func (c *change) spendOnCopies(step *budget, record *store.Record) {
	if record.Unjudged {
		audience := len(c.rules.audienceOf(record))
		step.records, step.bytes = step.records+audience*judgingCost, step.bytes+audience*weight(record)+len(record.Data)
	}
}

func (c *change) miss(s *subscriber, kind store.MissKind, m message, reason string) {
	miss := &store.Miss{From: m.Envelope.From, ID: m.Envelope.ID, At: c.now.Time(), Version: s.Version, Reason: clip(reason, maxReason)}
	last := c.AddMiss(s.Number, kind, miss).Last
	// A filter's error may quote the payload, so only a full subscription is logged.
	if kind == store.OverQuota && (last == nil || !last.At.Truncate(downLogInterval).Equal(miss.At.Truncate(downLogInterval))) {
		c.filled = append(c.filled, s)
	}
}

func (c *change) makeCopy(s *subscriber, m message, shared uint64) {
	occasion := strconv.FormatUint(s.Number, 10)
	record := derive(m.Record, hop.Copy, occasion)
	// An id can be used again while the copy of its first message still waits.
	if c.remembered(record.Ref()) != nil {
		record = derive(m.Record, hop.Copy, occasion+" "+strconv.FormatUint(m.Position, 10))
	}
	record.Envelope.Subscription, record.Envelope.SubscriptionVersion, record.Back = s.Name, s.Version, ""
	record.Shared = shared
	s.present().bind(&record)
	a := &arrival{origin: origin{way: fromNode}, record: record, terms: c.rules.terms(m.Envelope.From, m.Envelope.To), fresh: true}
	if _, _, err := c.store(a, true); err != nil {
		c.Abort(err) // it needs no right and no room, and has a way
	}
	c.Add(store.CopiesMade(s.Number), 1)
}

func (w *way) bind(record *store.Record) { record.Copy, record.Account = new(w.copy), w.account }

// again derives a replay. That of a copy goes where the subscription now leads.
func (c *change) again(record *store.Record, occasion string) store.Record {
	replay := derive(record, hop.Replay, occasion)
	if replay.Copy = record.Copy; record.Copy != nil {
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
