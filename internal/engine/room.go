package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// Room is shared out by one rule: a backlog may grow only in proportion to what it leaves. So some is
// always left for the next comer, however many backlogs there are, and nothing has to be set aside.
const (
	// recipientShare is how many times what is left of its sender's room one recipient's backlog may be.
	recipientShare = 3
	// idleShare is the part of its sender's quota up to which a recipient's backlog is next to nothing.
	idleShare = 16
	// replyShare is how many times the free space, or its quota, a sender's backlog may be with the replies that it asked for.
	replyShare = 3
	// maxQuotaOverrun is more than any one batch holds before its last message.
	maxQuotaOverrun = 64 << 20
	// maxTrickle bounds the backlog up to which a source's recipient gets records beyond the sender's quota.
	maxTrickle = 1 << 20
)

// An allowance is what limits the backlog that a message would join. The zero value sets no limit.
type allowance struct {
	// quota caps the account's unsettled bytes, unless it is zero.
	quota int64
	// sharesDisk keeps the account from holding more than it leaves free.
	sharesDisk bool
	// limitsIDs does that for the account's remembered ids alone, which no quota counts.
	limitsIDs bool
	// sharedByRecipients keeps one recipient from using up what the account may hold.
	sharedByRecipients bool
	// share is set for a message from a peer that holds full flows back.
	share *flowShare
}

// allow gives an arrival its account and its allowance.
func (r *rules) allow(a *arrival) {
	var account string
	switch a.way {
	case link.FromPeer:
		account, a.allowance = "peer/"+a.name, r.peerAllowance(a.name)
	case link.FromSource:
		account, a.allowance = a.terms.accountOf(a.record.Envelope.From), a.terms.allowance(r.Sources[a.name], a.record.Envelope.To)
	default:
		from := a.record.Envelope.From
		account, a.allowance = a.terms.accountOf(from), a.terms.allowance(r.Parties[from].MaySendTo, a.record.Envelope.To)
	}
	a.record.Account = store.RecipientAccount(account, clip(a.record.Envelope.To, maxNameInTrail))
	if a.way == link.FromPeer {
		a.record.Account = store.FlowAccount(a.record.Account, clip(a.record.Envelope.From, maxNameInTrail))
	}
	if r.role == home {
		// A home takes what its fronts have admitted, and counts it by lots.
		a.record.Account, a.allowance = "", allowance{}
	}
}

func (r *rules) peerAllowance(name string) allowance {
	quota := r.Peers[name].Quota
	return allowance{quota: quota, sharesDisk: quota == 0, limitsIDs: true}
}

// allowance lets a sender's only recipient have all of its room. A reply may go to any caller, who gets only a share.
func (c *clause) allowance(maySendTo pattern.List, to string) allowance {
	onlyRecipient := len(maySendTo) == 1 && maySendTo[0] == to || c.hasOneRecipient
	return allowance{quota: c.Quota, sharesDisk: !c.QuotaIsSet, limitsIDs: true, sharedByRecipients: !onlyRecipient}
}

// freeSpace is the room on the disk, with that of the retained messages, which go when it is needed.
func (e *Engine) freeSpace(r store.Reader) int64 {
	return e.journal.Headroom() + int64(r.Count(store.RetainedBytes))
}

// checkRoom refuses a new message at the disk's floor or beyond its allowance. The number that a group
// waits for has room all the same, or what waits could never drain.
func (c *change) checkRoom(a *arrival, firstOfRequest bool) error {
	if a.way == fromNode {
		return nil
	}
	held := backlogOf(c.Reader, &a.record)
	refusal := c.lackOfRoom(a, held, firstOfRequest)
	if refusal == nil {
		c.forgetOverdraft(&a.record)
		return nil
	}
	if sequence := a.record.Envelope.Sequence; sequence != 0 && a.fault == nil {
		if c.isMissing(a.record.Lane(), sequence) && !a.exceedsGapAllowance(held) && c.mayOverdraw(a, held) {
			return nil
		}
	}
	return refusal
}

// isMissing reports whether a group waits for a number. While a group is being released it is not yet known
// at which gap that will stop, so the number of any gap counts.
func (c *change) isMissing(lane store.Lane, sequence uint64) bool {
	g := c.Group(lane)
	if c.isReleasing(lane, g) {
		return g.Next() <= sequence && sequence < g.Highest
	}
	return g.Waiting > 0 && g.Next() == sequence
}

// mayOverdraw reports whether the disk can take a missing number. At the floor, or beyond its share, an account
// gets one such request at a time: the next waits until the backlog is about as small again as it was.
func (c *change) mayOverdraw(a *arrival, held backlog) bool {
	if c.overdrawing || c.engine.journal.Headroom() >= 0 && a.checkDiskShare(held, c.engine.freeSpace(c.Reader)-c.unwritten) == nil {
		return true
	}
	account, _, _ := a.record.Usages()
	before, overdrawn := c.engine.overdrafts[account]
	if !overdrawn {
		c.engine.overdrafts[account] = held.whole
	}
	c.overdrawing = !overdrawn || held.whole <= before+maxTrickle
	return c.overdrawing
}

// forgetOverdraft is for an account that has room again.
func (c *change) forgetOverdraft(record *store.Record) {
	if len(c.engine.overdrafts) > 0 {
		account, _, _ := record.Usages()
		delete(c.engine.overdrafts, account)
	}
}

func (c *change) lackOfRoom(a *arrival, held backlog, firstOfRequest bool) error {
	// This comes first, since the other refusals tell the sender to try again.
	if a.isLargerThanQuota() {
		return hop.Errorf(hop.TooLarge, "the message alone is larger than the quota of %d bytes", a.quota)
	}
	if c.engine.journal.Headroom() < 0 {
		return errDiskFull()
	}
	if a.share != nil {
		if a.share.refusal != nil {
			return a.share.refusal
		}
		// Its flow is stopped for its sender's own replies. A refusal here would stop all flows.
		held.whole -= excused(held.ownReplies)
	}
	inQuota := held
	if c.foundRecipientIdle(a, held) {
		inQuota.recipient = 0
	}
	if err := a.checkQuota(inQuota, firstOfRequest); err != nil {
		return err
	}
	// A payload in a file is on the disk already. The rest of this change is not.
	c.unwritten += int64(len(a.record.Data))
	return a.checkDiskShare(held, c.engine.freeSpace(c.Reader)-c.unwritten)
}

// foundRecipientIdle reports whether a party's request began with next to nothing waiting for the recipient.
// Such a request is not held to the recipient's share, since it could never go if it is larger than that.
func (c *change) foundRecipientIdle(a *arrival, held backlog) bool {
	if a.way != link.FromParty || !a.sharedByRecipients {
		return false
	}
	idle := a.quota / idleShare
	if held.recipient > idle {
		return c.wereIdle[a.record.Account]
	}
	if held.recipient+a.record.Charge() > idle {
		if c.wereIdle == nil {
			c.wereIdle = map[string]bool{}
		}
		c.wereIdle[a.record.Account] = true
	}
	return true
}

// A backlog is the unsettled bytes of an account, as one record's sender and recipient see them.
type backlog struct {
	// recipient is the part that is for the recipient, and ids the bytes of the account's remembered ids.
	whole, recipient, ids int64
	// These are for a peer's account: the part that is from the sender, the part of that which is
	// for the recipient, and the most that can be replies to the sender.
	sender, flow, ownReplies int64
}

func backlogOf(r store.Reader, record *store.Record) (held backlog) {
	whole, recipient, flow := record.Usages()
	if recipient != "" {
		held.whole, held.recipient = int64(r.Count(whole)), int64(r.Count(recipient))
		held.ids = int64(r.Count(store.Remembered(record.WholeAccount())))
	}
	if flow == "" {
		return held
	}
	held.flow, held.sender = int64(r.Count(flow)), int64(r.Count(store.SenderUsage(record.Account)))
	replies := int64(r.Count(store.ReplyUsage(record.Account)))
	held.ownReplies = min(replies, held.sender)
	ofOthers := excused(replies - held.ownReplies)
	held.whole -= ofOthers
	held.recipient = max(held.recipient-ofOthers, held.flow)
	return held
}

// excused is the part of one sender's uncollected replies that a peer's other senders are not charged for.
// Replies may grow to replyShare times the room, and the rest of them still leaves some.
func excused(replies int64) int64 { return replies - replies/(replyShare+1) }

// exceedsGapAllowance reports whether the sender uses more than twice its quota. That caps the exception
// for a missing number: what waits was admitted within the quota, so something else is unsettled, and will make room.
func (a *arrival) exceedsGapAllowance(held backlog) bool {
	excess := held.whole - a.quota
	if a.way != link.FromParty {
		excess -= maxQuotaOverrun
	}
	// A smaller message is not counted: after the quota was lowered, what waits for it might never leave it room.
	if a.isLargerThanQuota() {
		excess += a.record.Charge()
	}
	return a.quota > 0 && excess > a.quota
}

// isLargerThanQuota is true only of a party's message, since a peer or a source cannot send a smaller one instead.
func (a *arrival) isLargerThanQuota() bool {
	return a.way == link.FromParty && a.quota > 0 && a.record.Charge() > a.quota
}

func (a *arrival) checkQuota(held backlog, firstOfRequest bool) error {
	if a.quota == 0 {
		return nil
	}
	charge, limit := a.record.Charge(), a.quota
	switch {
	case a.way == link.FromParty:
	case a.way == link.FromSource && a.sharedByRecipients && held.recipient <= min(a.quota/8, maxTrickle) && held.whole < a.quota+maxQuotaOverrun:
		// Others may have filled the quota, by large records or before it was lowered.
		return nil
	case a.share != nil:
		// Its peer holds back what has no room. A refusal here would stop all flows.
		limit = a.quotaLimit(a.share.largest)
	case firstOfRequest:
		// A batch cannot be made smaller by its sender, so it only has to begin within the quota.
		charge = 1
	default:
		charge, limit = 1, a.quota+maxQuotaOverrun
	}
	if held.whole+charge > limit {
		return hop.Errorf(hop.QuotaExceeded, "%d bytes are not yet delivered, and the quota is %d", held.whole, a.quota)
	}
	// The message takes from what is left, and adds to the recipient's backlog.
	return a.checkRecipientShare(held, a.quota-held.whole-charge-charge/recipientShare)
}

func (a *arrival) checkDiskShare(held backlog, free int64) error {
	if !a.sharesDisk {
		// A backlog within a quota that is set may fill the disk, so what it takes is not held against the ids.
		if a.limitsIDs && held.ids > max(free+held.whole, 0) {
			return hop.Errorf(hop.QuotaExceeded, "%d bytes of ids and signed receipts are kept, which is the sender's share of the node's disk", held.ids)
		}
		return nil
	}
	charge, taken := a.record.Charge(), held.whole+held.ids
	if taken+charge > free {
		return hop.Errorf(hop.QuotaExceeded, "%d bytes are not yet delivered, %d bytes of ids and signed receipts are kept, and more would exceed the sender's share of the node's disk",
			held.whole, held.ids)
	}
	// The message takes from what is free, and adds to what is held.
	return a.checkRecipientShare(held, free-taken-2*charge)
}

// checkRecipientShare lets a recipient's first message in whatever its size, since it could never go otherwise.
func (a *arrival) checkRecipientShare(held backlog, left int64) error {
	if !a.sharedByRecipients || held.recipient == 0 || held.recipient/recipientShare <= left {
		return nil
	}
	return hop.Errorf(hop.QuotaExceeded, "%d bytes for %.200q are not yet delivered, which is that recipient's share of the quota", held.recipient, a.record.Envelope.To)
}

// HasRoom implements link.SourceIntake.
func (e *Engine) HasRoom(source, from, to string) (room bool) {
	rules := e.rules()
	a := &arrival{origin: origin{link.FromSource, source}, record: store.Record{Envelope: hop.Envelope{From: from, To: to}}, terms: rules.terms(from, to)}
	rules.allow(a)
	err := e.view(func(r store.Reader) {
		held := backlogOf(r, &a.record)
		// Reading again is worth while only if the backlog can grow by a good part.
		more := held.recipient / 4
		held = backlog{whole: held.whole + more, recipient: held.recipient + more, ids: held.ids}
		room = e.journal.Headroom() >= 0 && a.checkQuota(held, true) == nil && a.checkDiskShare(held, e.freeSpace(r)-more) == nil
	})
	return room && err == nil
}

// hasRoomForReply keeps small requests with large replies from filling the disk. A reply cannot wait
// for room, so it is dropped only well beyond the quota or the share at which its sender is refused.
func (c *change) hasRoomForReply(request *store.Record, reply link.Payload) bool {
	terms := c.rules.terms(request.Envelope.From, request.Envelope.To)
	quota, quotaIsSet := terms.Quota, terms.QuotaIsSet
	var overrun int64
	if request.Via != "" {
		quota = c.rules.Peers[peerOf(request.Via)].Quota
		quotaIsSet, overrun = quota != 0, maxQuotaOverrun
	}
	held := backlogOf(c.Reader, c.rules.asCharged(request)).whole
	switch {
	case held == 0, quotaIsSet && (quota == 0 || held+reply.Size() <= quota):
		return true
	case quotaIsSet && (held-overrun)/replyShare > quota:
		return false
	case (held+reply.Size())/replyShare > c.engine.freeSpace(c.Reader)-c.unwritten:
		return false
	}
	if data, inMemory := reply.Bytes(); inMemory {
		c.unwritten += int64(len(data))
	}
	return true
}

// takeCharge counts a new record against its quota, until it is settled, and keeps its payload's file.
func (c *change) takeCharge(record *store.Record) {
	c.KeepFile(record.File)
	c.charge(record, 1)
}

func (c *change) charge(record *store.Record, sign int64) {
	charge := sign * record.Charge()
	for _, usage := range c.rules.asCharged(record).ChargedTo() {
		if usage != "" {
			c.Add(usage, charge)
		}
	}
	if record.Copy != nil {
		c.Add(store.CopiesUnsettled(record.Copy.Subscription), sign)
	}
}
