package engine

import (
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

const (
	// A payload of fewer than sharedFrom bytes costs less to repeat than to look up.
	sharedFrom = 256
	// maxFanOut bounds the copies that one change makes of new messages, since every sender waits for the writer.
	maxFanOut = 4 << 20
	// copyOverhead is about what a copy takes besides its payload and its envelope's text.
	copyOverhead = 512
)

// What a message's trail says of a miss. The sender reads it, and is not to learn whose filter it was, or what that asks.
var (
	errMissedForRoom    = hop.Errorf(hop.QuotaExceeded, "a subscription was over its quota, and has no copy")
	errFilterFailed     = hop.Errorf(hop.Refused, "a subscription's filter failed on it, so that subscription has no copy")
	errNotForLaterParty = hop.Errorf(hop.UnknownRecipient, "it may be meant for an earlier party of this name, so the later one has no copy")
	errNobodyHasRoom    = hop.Errorf(hop.QuotaExceeded, "no subscription to the topic had room for it: retry it once they have caught up")
)

const beyondDiskShare = "the copies that wait had used up the party's share of the node's disk"

// A progress is how far a subscription has got, as one change sees it. It is written once, at the change's end.
type progress struct {
	subscriber *subscriber
	behind     bool
	// hasRoom says whether its arrears may grow in this change, once askedForRoom is set.
	askedForRoom, hasRoom bool
	// grown is its last arrear, if the change has added to that.
	grown             *store.Arrear
	failed, overQuota missed
}

func (c *change) progressOf(s *subscriber) *progress {
	p := c.progress[s.Number]
	if p == nil {
		if c.progress == nil {
			c.progress = map[uint64]*progress{}
		}
		p = &progress{subscriber: s, behind: c.Count(store.Unjudged(s.Number)) > 0}
		c.progress[s.Number] = p
	}
	return p
}

func (c *change) writeProgress() {
	for _, p := range c.progress {
		if p.grown != nil {
			c.PutArrear(p.grown)
			c.fellBehind = true
		}
		c.writeMisses(p.subscriber, store.FilterFailed, &p.failed)
		c.writeMisses(p.subscriber, store.OverQuota, &p.overQuota)
	}
}

// publish shows a message, once, to the subscriptions that are in force as it gets its turn. Each gets its copy,
// or has the message added to its arrears, in this change. So a crash keeps all of that or not the message either.
//
// On a topic the copies are the only delivery. A message that is unfit for it, or that none has room for, stays unjudged, to be shown again.
func (c *change) publish(m message) {
	if !m.Unjudged {
		return
	}
	hasSubscribers := c.rules.subscribers.byRecipient[m.Envelope.To] != nil
	onTopic := hasSubscribers && c.rules.wayOut(m.Record) == &c.rules.topic
	if onTopic && c.unfitForTopic(m) != nil {
		return
	}
	m.Unjudged = false
	audience := c.rules.audienceOf(m.Record)
	if audience == nil {
		return
	}
	forEarlierParty := c.wasForEarlierParty(m)
	var later []putOffCopy
	var shared uint64
	var copied, lackedRoom bool
	copyWeight, worthSharing := weight(m.Record), len(m.Data) >= sharedFrom
	judged := c.judged // storing a copy replaces it
	severalMatch := judged.severalMatch(m.Record, audience)
	beyondQuota := onTopic && c.mustExceedQuotas(m.Record, audience)
	for i, s := range audience {
		v := judged.verdictOf(m.Record, i, s)
		p := c.progressOf(s)
		if v.known && !v.matches && v.err == nil && !p.behind {
			continue
		}
		if forEarlierParty && c.rules.servesHolder(c.Reader, s, m.Envelope.To) {
			c.noteNotCopied(m, errNotForLaterParty)
			continue
		}
		by := copier{subscriber: s, way: s.present(), version: s.Version}
		now := v.known && !p.behind && c.fanOut < maxFanOut
		if now {
			c.fanOut += copyWeight
		}
		switch {
		case now && !v.matches:
			c.noteNotCopied(m, c.serve(by, m.Record, v, 0))
		// A topic's arrears wait while the subscription is full, whoever sent them.
		case !beyondQuota && (now && s.isFullFor(c.Reader, m.Envelope.From) || !now && onTopic && v.matches && s.isFull(c.Reader)):
			c.missForQuota(by, m.Record)
			c.noteNotCopied(m, errMissedForRoom)
			lackedRoom = true
		case now && !c.engine.exceedsDiskShare(c.Reader, c.rules, s):
			if shared == 0 && worthSharing && severalMatch {
				shared = c.Share(m.Data)
			}
			c.makeCopy(by, m.Record, shared)
			copied = true
		case c.mayFallBehind(p):
			later = append(later, putOffCopy{p, v})
		case v.known && !v.matches && v.err == nil:
		default:
			c.miss(by, store.OverQuota, m.Record, beyondDiskShare)
			c.noteNotCopied(m, errMissedForRoom)
			lackedRoom = true
		}
	}
	if len(later) == 0 {
		m.Unjudged = onTopic && lackedRoom && !copied
		return
	}
	// The message shares the payload too, so that keeping it for them takes next to no room.
	if shared == 0 && worthSharing {
		shared = c.Share(m.Data)
	}
	m.Shared = shared
	c.KeepShared(shared)
	c.addToArrears(later, m.Record)
}

// mustExceedQuotas reports whether only full subscriptions want a topic's message, while the topic has others too.
// As a dead letter it would stop its group for those others, and as a miss it would reach nobody. The disk
// holds it either way, so the full ones take it within their parties' shares.
func (c *change) mustExceedQuotas(record *store.Record, audience []*subscriber) bool {
	var hasOthers bool
	for i, s := range audience {
		switch v := c.judged.verdictOf(record, i, s); {
		case v.known && !v.matches:
			hasOthers = true
		case !v.known || !s.isFull(c.Reader):
			return false
		}
	}
	return hasOthers
}

// unfitForTopic returns why a topic's message must fail instead of being copied, or nil.
func (c *change) unfitForTopic(m message) *hop.Error {
	switch {
	case c.rules.expired(m.Record, c.now.Time()):
		return c.rules.errExpired(m.Record)
	case c.wasForEarlierParty(m):
		return errRemoved(m.Envelope.To)
	}
	return nil
}

// severalMatch reports whether more than one subscriber is known to want a copy.
func (j *judgement) severalMatch(record *store.Record, audience []*subscriber) bool {
	matches := 0
	for i := 0; i < len(audience) && matches < 2; i++ {
		if j.verdictOf(record, i, audience[i]).matches {
			matches++
		}
	}
	return matches > 1
}

// mayFallBehind is decided once in a change, so arrears pass their limit by one request at most.
func (c *change) mayFallBehind(p *progress) bool {
	if !p.askedForRoom {
		p.askedForRoom, p.hasRoom = true, c.hasRoomForArrears(p.subscriber)
	}
	return p.hasRoom
}

// A putOffCopy is a subscription whose arrears a message joins, with what is known of its filter's verdict.
type putOffCopy struct {
	*progress
	verdict verdict
}

func (c *change) addToArrears(all []putOffCopy, record *store.Record) {
	number, charge := c.KeepUncopied(record, len(all)), unjudgedCharge(record)
	for _, p := range all {
		s, last := p.subscriber, p.grown
		if last == nil {
			last = c.LastArrear(s.Number)
		}
		if last == nil || last.Version != s.Version || last.Last+1 != number {
			if p.grown != nil {
				c.PutArrear(p.grown)
			}
			last = &store.Arrear{
				Subscription: s.Number, Number: c.Count(store.LastArrearNumber(s.Number)) + 1,
				Version: s.Version, Era: s.present().copy.Era, Filter: s.Filter, Since: c.now,
				To: record.Envelope.To, First: number, Bytes: int64(len(s.Filter)),
			}
		}
		c.engine.keptVerdicts.keep(s, number, p.verdict)
		last.Last = number
		last.Bytes += charge
		p.grown, p.behind = last, true
	}
}

// noteNotCopied adds a miss to a trail, unless why is nil or the trail has it. It reports whether it did.
func (c *change) noteNotCopied(m message, why *hop.Error) bool {
	told := func(e hop.Event) bool { return e.Event == eventNotCopied && e.Code == why.Code }
	if why == nil || slices.ContainsFunc(m.identity.Events, told) {
		return false
	}
	c.note(m, c.event(eventNotCopied, why))
	return true
}

// weight is about what each copy of a record takes, apart from a payload that they share.
func weight(record *store.Record) int {
	return copyOverhead + min(len(record.Data), sharedFrom) + store.EnvelopeSize(&record.Envelope)
}

// unjudgedCharge is what a message in arrears counts for in a share of the disk.
func unjudgedCharge(record *store.Record) int64 { return record.Envelope.Size + int64(weight(record)) }
