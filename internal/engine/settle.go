package engine

import (
	"cmp"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// An entry is a record with its number in a queue.
type entry struct {
	number uint64
	*store.Record
}

// A settlement gathers the records of one queue that a change settles, and keeps equally long.
type settlement struct {
	store.Retained
	retention time.Duration
}

// settle ends the node's duty for a queued record. The record stays for its route's retention.
func (c *change) settle(queue store.Queue, e entry) {
	var retention time.Duration
	if route := c.rules.routeOf(e.Record); route != nil {
		retention = c.rules.retentionOf(e.Record, route)
	} else if kind, _ := splitQueue(queue); kind == topic || queue == handedOver {
		retention = c.rules.topic.Retention
	}
	retention = max(retention, c.rules.leastRetention(queue, e.Record))
	c.settlement(queue, retention).Add(e.number, e.Record)
	c.charge(e.Record, -1)
	c.unlistFailing(e.Record)
	c.countCopyOut(queue.Place(e.number), e.Record)
	c.leaveHold(e.Record)
	c.news = append(c.news, e.Ref())
}

func (c *change) settlement(queue store.Queue, retention time.Duration) *settlement {
	for _, s := range c.settlements {
		if s.Queue == queue && s.retention == retention {
			return s
		}
	}
	s := &settlement{store.Retained{Queue: queue, Due: c.now.Add(retention)}, retention}
	c.settlements = append(c.settlements, s)
	return s
}

func (c *change) writeSettlements() {
	for _, s := range c.settlements {
		c.Add(s.Queue.Departed(), int64(len(s.Spans)))
		s.Spans = store.Join(s.Spans)
		for _, span := range s.Spans {
			c.PutRun(s.Queue, store.Settled, store.Run{Span: span, At: c.now, By: c.takenBy})
		}
		c.Retain(&s.Retained)
		c.engine.moved.add(s.Queue)
	}
}

// deliver settles a record that its recipient has, and tells whoever is to be told.
// The usual one costs no look-up.
func (c *change) deliver(queue store.Queue, e entry) {
	c.settle(queue, e)
	c.countDelivered(e.Record)
	watched := c.Count(store.WatchedIdentities) > 0
	if e.Via == "" && !watched && !c.wantsNotice(e.Record, noticeDelivered) {
		return
	}
	m := message{e.Record, store.IdentityOf(&e.Envelope)}
	m.identity.StoredAt = e.StoredAt
	if e.Eventful || watched {
		m = c.load(e.Record)
	}
	status := Status{
		Receipt: receiptOf(m.Ref(), m.identity, hop.Delivered), Group: m.identity.Group, Sequence: m.identity.Sequence,
		Trail: append(c.engine.ownTrail(m.identity), c.event(string(hop.Delivered), &hop.Error{Detail: takenBy(c.takenBy)})),
	}
	c.report(m, status)
}

// divert takes a record out of its queue: as a dead letter if there is a reason, else as a follower.
func (c *change) divert(queue store.Queue, e entry, why *hop.Error) {
	m := c.takeFromQueue(queue.Place(e.number), e.Record)
	if why != nil {
		c.fail(m, why)
	} else {
		c.park(m)
	}
}

// maxRetryAfter keeps a receiver from putting a message off for good.
const maxRetryAfter = 24 * time.Hour

// retryLater parks a record whose attempt has not settled it, or gives it up if the policy says so.
func (c *change) retryLater(queue store.Queue, e entry, policy RetryPolicy, result *link.Result) {
	m := c.takeFromQueue(queue.Place(e.number), e.Record)
	if answer := m.identity.Answer; answer != nil {
		c.applyAnswer(queue, m, answer)
		return
	}
	c.countFailure(m)
	failing := c.now.Sub(m.FirstFailure)
	exhausted, left := policy.exhausted(m.Failures, failing), policy.timeLeft(failing)
	givenUp := hop.Errorf(cmp.Or(result.Code, hop.RetriesExhausted), "given up after attempt %d: %s", m.Attempts(), result.Reason)
	asked := min(result.RetryAfter, maxRetryAfter)
	m.RetryAt = c.now.Add(max(min(policy.delay(m.Failures), left), asked))
	switch {
	case result.Verdict == link.Sent:
		if exhausted {
			m.LastChance = givenUp
		}
		m.ReceiptDue = c.now.Add(asked)
		c.note(m, c.event(eventSent, hop.Errorf("", "attempt %d", m.Attempts())))
		c.park(m)
		return
	case exhausted:
		c.fail(m, givenUp)
		return
	case asked > left:
		// The receiver wants no further call within the time that is left.
		m.RetryAt, m.LastChance = c.now.Add(left), givenUp
	}
	c.noteFailedAttempt(m, result.Reason)
	c.park(m)
	c.reportAttempt(m)
}

// hasTimeAgain reports whether a reload has given more retries to a record that waited only for the end of them.
func (c *change) hasTimeAgain(record *store.Record, route *Route) bool {
	return record.LastChance != nil && record.ReceiptDue == 0 && !route.Retry.exhausted(record.Failures, c.now.Sub(record.FirstFailure))
}

// countFailure counts an attempt against the retry policy.
func (c *change) countFailure(m message) {
	m.Failures++
	m.LastFailure = c.now
	if m.Failures == 1 {
		m.FirstFailure = c.now
	}
}

// A failure is logged once its change is synced, off the writer.
type failure struct {
	ref Ref
	to  string
	why *hop.Error
}

// fail makes a dead letter of a message that is parked, or in no place.
func (c *change) fail(m message, why *hop.Error) {
	m.Dead, m.Lent, m.RetryAt, m.LastChance, m.identity.Answer = true, false, 0, nil, nil
	m.ReceiptDue = 0
	m.SentTo = ""
	c.markFailed(m, why)
	c.count(c.rules.routeOf(m.Record), LinkCounts{Failed: 1})
	c.keepDead(m)
	c.reportState(m)
}

func (c *change) keepDead(m message) {
	c.List(store.DeadIndex, m.Ref())
	c.Add(store.DeadLetters, 1)
	c.park(m)
}

func (c *change) markFailed(m message, why *hop.Error) {
	m.identity.State = hop.Failed
	c.unlistFailing(m.Record)
	c.note(m, c.event(string(hop.Failed), why))
	c.trouble(m.Ref(), m.identity)
	c.failures = append(c.failures, failure{m.Ref(), m.identity.To, why})
}

// revive undoes fail, leaving the message parked.
func (c *change) revive(m message) {
	if m.Dead {
		m.Dead, m.Uncounted, m.FirstLapse = false, 0, 0
		c.Unlist(store.DeadIndex, m.Ref())
		c.Add(store.DeadLetters, -1)
	}
}

// remove deletes a parked record for good.
func (c *change) remove(m message) {
	c.revive(m)
	c.unpark(m)
	c.charge(m.Record, -1)
	c.DropPayload(m.Record)
}

func (c *change) trouble(ref Ref, identity *store.Identity) {
	if !identity.Troubled {
		identity.Troubled = true
		c.List(store.TroubledIndex, ref)
	}
}

func (c *change) logFailures() {
	for _, s := range c.filled {
		c.engine.log.Warn().Str("party", s.Party).Str("subscription", s.Name).Msg("a subscription is over its quota, and misses messages")
	}
	const most = 10
	for _, f := range c.failures[:min(len(c.failures), most)] {
		c.engine.log.Warn().Str("from", f.ref.From).Str("id", f.ref.ID).Str("to", f.to).
			Str("error", clip(f.why.Error(), maxReason)).Msg("a message has failed")
	}
	if len(c.failures) > most {
		c.engine.log.Warn().Int("count", len(c.failures)-most).Msg("more messages have failed")
	}
}
