package engine

import "github.com/relay/relay/internal/store"

// copyIDsAccount is charged for the remembered ids of a party's copies, which outlast its subscriptions.
func copyIDsAccount(party string) string { return "subscriber/" + party }

// reservePart is the part of a quota that each sender may still use when held copies have filled it.
const reservePart = 8

// maxSendersWeighed bounds the search for the sender with the largest backlog, which runs on the writer.
const maxSendersWeighed = 256

// isFullFor reports whether a subscription has no room for a copy of one sender's message. A consumer cannot
// make room by taking copies that are held, so while there are any, each sender has a reserve.
func (s *subscriber) isFullFor(r store.Reader, sender string) bool {
	if !s.isFull(r) {
		return false
	}
	return s.usageOf(r, sender) >= s.quota/reservePart || !s.hasHeldCopies(r) || !s.hasReserveLeft(r)
}

// usageOf is the unsettled bytes of the copies of one sender's messages.
func (s *subscriber) usageOf(r store.Reader, sender string) (bytes int64) {
	for i := range s.ways {
		bytes += int64(r.Count(store.Usage(s.ways[i].accountOf(sender))))
	}
	return bytes
}

// hasReserveLeft reports whether the copies take less than twice the quota. One large copy can take its sender
// far beyond the quota, so the sender with the largest backlog counts for no more than the quota.
func (s *subscriber) hasReserveLeft(r store.Reader) bool {
	beyondQuota := s.usage(r) - s.quota
	if beyondQuota < s.quota {
		return true
	}
	weighed := 0
	for i := range s.ways {
		for sender := range r.PartsOf(s.ways[i].account) {
			if s.usageOf(r, sender) > beyondQuota {
				return true
			}
			if weighed++; weighed == maxSendersWeighed {
				return false
			}
		}
	}
	return false
}

// hasHeldCopies reports whether some of its copies are in no queue: they have failed, or wait behind one that has.
func (s *subscriber) hasHeldCopies(r store.Reader) bool {
	var queued uint64
	for _, queue := range s.queues {
		for i := range s.ways {
			queued += r.Count(queue.CopiesOfEra(s.ways[i].copy))
		}
	}
	return queued < r.Count(store.CopiesUnsettled(s.Number))
}

// roomForCopies counts less than freeSpace, since giving up a retained message frees no payload that a subscription
// still needs. What holds no more than this leaves as much again, even if it shares every payload with a retained message.
func (e *Engine) roomForCopies(r store.Reader) int64 {
	return max(e.journal.Headroom(), e.freeSpace(r)/2)
}

// exceedsDiskShare reports whether a party's subscriptions hold more than they leave free, and this
// one more than an equal part of that. The party's other subscriptions go on.
func (e *Engine) exceedsDiskShare(r store.Reader, rules *rules, s *subscriber) bool {
	return holdsMoreThan(r, rules, s, max(e.roomForCopies(r), 0), true)
}

// arrearsWait reports whether a subscription's arrears must stay as they are. A few copies are made
// however full the disk is, since only their delivery frees the messages that are kept for them.
func (e *Engine) arrearsWait(r store.Reader, rules *rules, s *subscriber) bool {
	if s.Discarding || r.Count(store.CopiesUnsettled(s.Number)) == 0 {
		return false
	}
	// A topic's messages count as delivered once they are kept for it, so it must not miss them.
	if route := rules.wayTo(s.Recipient); (route == nil || route.Kind == topic) && s.isFull(r) {
		return true
	}
	return holdsMoreThan(r, rules, s, max(e.roomForCopies(r), maxTrickle), false)
}

// hasRoomForArrears reports whether more messages may be kept for a subscription to judge.
func (c *change) hasRoomForArrears(s *subscriber) bool {
	if c.engine.journal.Headroom() >= 0 {
		return !c.engine.exceedsDiskShare(c.Reader, c.rules, s)
	}
	// At the floor nobody has a share. But what gets its turn then is on the disk already, or is the missing number that frees it.
	return s.quota == 0 || s.usage(c.Reader)+int64(c.Count(store.UnjudgedBytes(s.Number))) < s.quota
}

// holdsMoreThan weighs a party's copies, their remembered ids and, if asked, its arrears.
// A quota is for each subscription, and a party may have many, so none lifts the share but a quota of 0.
// Copies may then fill the disk, and what they take is not held against the rest.
func holdsMoreThan(r store.Reader, rules *rules, s *subscriber, free int64, withArrears bool) bool {
	arrearsOf := func(s *subscriber) int64 {
		if !withArrears {
			return 0
		}
		return int64(r.Count(store.UnjudgedBytes(s.Number)))
	}
	siblings := rules.subscribers.byParty[s.Party]
	ids := int64(r.Count(store.Remembered(copyIDsAccount(s.Party))))
	own := arrearsOf(s)
	if s.quota > 0 {
		own += s.usage(r)
	}
	if own*int64(len(siblings))+ids <= free {
		return false
	}
	// Subscriptions to one recipient have the same messages kept for them.
	var copies, arrears int64
	longest := map[string]int64{}
	for _, sibling := range siblings {
		copies += sibling.usage(r)
		if more := arrearsOf(sibling) - longest[sibling.Recipient]; more > 0 {
			longest[sibling.Recipient] += more
			arrears += more
		}
	}
	if s.quota == 0 {
		return arrears+ids > free+copies
	}
	return copies+arrears+ids > free
}
