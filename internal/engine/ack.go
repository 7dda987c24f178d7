package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// ackMemory is how long the repeat of an acknowledgement is recognised.
const ackMemory = time.Hour

// Ack settles a lease, and delivers all in it that is not refused or wanted later. It is honoured
// after the lease's time too, until another pull has ended it.
func (e *Engine) Ack(ctx context.Context, reader, name, leaseID string, refusals []Refusal, later ...HandBack) (ack Ack, err error) {
	exceptions, err := exceptionsOf(refusals, later)
	if err != nil {
		return ack, err
	}
	m, err := e.openMailbox(reader, name)
	if err != nil {
		return ack, err
	}
	defer e.mailboxes.release(m)
	l := m.claim(leaseID)
	if l == nil {
		return m.earlierAck(ctx, leaseID)
	}
	err = e.updateForCaller(ctx, func(c *change) (err error) {
		ack, err = c.acknowledge(m.queue, l, exceptions)
		return err
	})
	m.unclaim(l, err, func() { m.end(l, (*window).retire) })
	return ack, err
}

// earlierAck answers for a lease that is not live. To call it unknown promises that its messages come again,
// so a write must first show that the disk is still this node's: a replacement may have settled the lease.
func (m *mailbox) earlierAck(ctx context.Context, id string) (Ack, error) {
	var ack *Ack
	err := m.engine.updateForCaller(ctx, func(c *change) error {
		if ack = c.Ack(m.queue.Lease(id)); ack == nil {
			// Any write will do. The caller's id stays out of it, since that may be megabytes long.
			c.DeleteLease(m.queue.Lease(""))
		}
		return nil
	})
	switch {
	case err != nil:
		return Ack{}, err
	case ack == nil:
		return Ack{}, errLeaseUnknown()
	}
	return *ack, nil
}

// An exception is a Refusal, or if later is set a HandBack.
type exception struct {
	later  bool
	after  time.Duration
	reason string
}

func exceptionsOf(refusals []Refusal, later []HandBack) (map[Ref]exception, error) {
	all := make(map[Ref]exception, len(refusals)+len(later))
	for _, refusal := range refusals {
		all[refusal.Ref] = exception{reason: cmp.Or(refusal.Reason, "the recipient refused it")}
	}
	for _, back := range later {
		if other, named := all[back.Ref]; named && !other.later {
			return nil, hop.Errorf(hop.InvalidRequest, "message %.200q is both refused and handed back; nothing was settled", back.ID)
		}
		all[back.Ref] = exception{later: true, after: time.Duration(back.After), reason: back.Reason}
	}
	return all, nil
}

// A shownGroup is a group as its reader sees it. It spans several lanes if the name of its sender,
// or of its subscription, has passed to another.
type shownGroup struct{ from, to, group, subscription string }

func (c *change) acknowledge(queue store.Queue, l *lease, exceptions map[Ref]exception) (ack Ack, err error) {
	c.takenBy = l.Reader
	held, heldGroups := map[*lane]bool{}, map[shownGroup]bool{}
	// last is the last message that was delivered or refused. Its ids' account is charged for remembering the ack.
	var last *store.Record
	for _, p := range l.parcels {
		e := p.entry
		// A lapse has changed the record since it was lent.
		if e.Record == nil || l.Lapsed || l.extended {
			e = c.reload(queue, p.number)
		}
		x, excepted := exceptions[e.Ref()]
		delete(exceptions, e.Ref())
		group := shownGroup{e.Envelope.From, e.Envelope.To, e.Envelope.Group, e.Envelope.Subscription}
		switch {
		case excepted && x.later:
			ack.Later++
			c.handBack(queue, c.reload(queue, p.number), x)
		case excepted:
			ack.Failed++
			last = e.Record
			c.divert(queue, c.reload(queue, p.number), hop.Errorf(hop.Refused, "%s", c.inReadersName(x.reason)))
		// A reader that made an exception may have passed over its followers: losing one is worse than a repeat.
		case held[p.lane] || heldGroups[group]:
			held[p.lane] = true
			ack.Held++
			c.divert(queue, c.reload(queue, p.number), nil)
		default:
			ack.Delivered++
			last = e.Record
			c.deliver(queue, e)
		}
		// A reader sees no group in a source's records without a key, and so has taken their followers.
		if excepted && e.Envelope.Group != "" {
			held[p.lane], heldGroups[group] = true, true
		}
	}
	for ref := range exceptions {
		return Ack{}, hop.Errorf(hop.InvalidRequest, "message %.200q from %.200q is not in this lease; nothing was settled", ref.ID, ref.From)
	}
	key := queue.Lease(l.id)
	c.DeleteLease(key)
	// A reader can hand the same message back without end. A repeat is told that the messages come again, which is true.
	if last == nil {
		return ack, nil
	}
	c.SetCount(queue.LastAck(), uint64(c.now))
	c.PutAck(key, &ack, c.rules.idAccount(last))
	c.setTimer(c.now.Add(ackMemory), store.AckTimer, string(key))
	return ack, nil
}

// inReadersName marks a reader's words as its own, if it is not the recipient.
func (c *change) inReadersName(words string) string {
	if c.takenBy == "" {
		return words
	}
	return c.takenBy + ": " + words
}

// handBack parks a message that its reader wants later. That is an attempt, but uses up no retries.
func (c *change) handBack(queue store.Queue, e entry, x exception) {
	m := c.takeFromQueue(queue.Place(e.number), e.Record)
	m.Uncounted++
	wait := cmp.Or(x.after, c.mailboxPolicy(queue, m.Record).delay(m.Attempts()))
	m.RetryAt = c.now.Add(min(wait, maxRetryAfter))
	reason := "it was handed back"
	if x.reason != "" {
		reason += ": " + x.reason
	}
	c.noteFailedAttempt(m, c.inReadersName(reason))
	c.park(m)
	c.reportAttempt(m)
}
