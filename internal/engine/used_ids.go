package engine

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// A gateway knows a repeat by its MessageId alone, and a webhook's receiver by its webhook-id. Both may remember
// that for longer than the duplicate window. So an id that went to either leaves a row behind, and the next message
// under that id gets a Use, which goes into its MessageId or webhook-id. A Use follows from that row and the payload,
// and not from a clock or a counter. So a sender's retry gets the same one after a restore.

const (
	// leastUsedIDMemory is how long a row is kept for a gateway, unless the partner's receipts are kept longer.
	leastUsedIDMemory = 90 * 24 * time.Hour
	// webhookIDMemory is that for a webhook, which may get far more messages.
	webhookIDMemory = 7 * 24 * time.Hour
	// webhookIDShare is the part of the free space from which a sender's ids leave no more rows for webhooks.
	webhookIDShare = 8
)

// feedsWebhook reports whether a recipient's messages, or copies of them, go to a webhook.
func (r *rules) feedsWebhook(to string) bool {
	if route := r.match(to); route != nil && route.Kind == Webhook {
		return true
	}
	return slices.ContainsFunc(r.subscribers.byRecipient[to], func(s *subscriber) bool { return s.present().Kind == Webhook })
}

// useOf returns the Use of a new message. It is empty unless a far end may know another message under its id.
func (c *change) useOf(a *arrival) string {
	// A copy has its original's, since its id follows from that one's.
	if a.record.Copy != nil {
		return a.record.Use
	}
	// An id that no sender has chosen always stands for the same message.
	if a.fresh || a.placeID || a.way == fromNode {
		return ""
	}
	// The route does not matter, since it may have changed by the time that the message leaves.
	e, used := &a.record.Envelope, c.UsedID(a.record.Ref())
	if used == nil {
		return ""
	}
	// A peer may send a message again after this node's window has ended.
	if e.Stamp != 0 && e.Stamp == used.Stamp {
		return used.Use
	}
	// A webhook must know a repeat, and only the first hop's word shows that this is none.
	unproven := a.record.Via != "" && !isEarlierUse(used.Stamp, e.Stamp, e.Forgotten)
	if route := c.rules.match(e.To); unproven && (route == nil || route.Kind != AS4) {
		return used.Use
	}
	// The payload keeps two messages apart if a restore has taken away the row of the first.
	sum := sha256.Sum256(append([]byte(used.Use), e.Digest[:]...))
	return lowerBase32.EncodeToString(sum[:5])
}

// freeID forgets a settled message, so that another can have its id.
func (c *change) freeID(ref Ref, identity *store.Identity) {
	c.Forget(ref, identity)
	c.dropDeadlines(ref, identity)
	if keep := c.usedIDMemory(identity); keep > 0 {
		charge := store.IDCharge{Account: identity.Charge.Account}
		c.PutUsedID(ref, &store.UsedID{Use: identity.Use, Stamp: identity.Stamp, Until: c.now.Add(keep), Charge: charge})
	}
}

// usedIDMemory returns how long a forgotten id's row is kept, or zero if it leaves none.
func (c *change) usedIDMemory(identity *store.Identity) time.Duration {
	if identity.Copy {
		return 0
	}
	if route := c.rules.match(identity.To); route != nil && route.Kind == AS4 {
		if receipts := c.rules.Parties[route.Party].KeepReceipts; receipts != nil {
			return max(leastUsedIDMemory, *receipts)
		}
		return leastUsedIDMemory
	}
	kind, _ := splitQueue(identity.Place.Queue())
	if kind == AS4 && len(c.rules.behind) > 0 {
		return leastUsedIDMemory
	}
	if kind != Webhook && !c.rules.feedsWebhook(identity.To) {
		return 0
	}
	// A sender with a short window must not be refused for rows that outlast it.
	if ids := c.Count(identity.Charge.ChargedTo()[0]); int64(ids) > c.engine.freeSpace(c.Reader)/webhookIDShare {
		return 0
	}
	return webhookIDMemory
}

// KeepStandIn remembers which message a MessageId is for that does not spell its id, so that an answer can find it.
func (e *Engine) KeepStandIn(ctx context.Context, messageID string, ref Ref) error {
	return e.update(ctx, func(c *change) error {
		if identity := c.Identity(ref); identity != nil {
			until := c.now.Add(c.rules.longestWindow).Add(leastUsedIDMemory)
			c.PutUsedID(store.StandIn(messageID), &store.UsedID{Meant: ref, Until: until, Charge: store.IDCharge{Account: identity.Charge.Account}})
		}
		return nil
	})
}

// Meant returns the message that KeepStandIn has remembered for a MessageId.
func (e *Engine) Meant(messageID string) (ref Ref, found bool, err error) {
	err = e.view(func(r store.Reader) { ref, found = r.Meant(messageID) })
	return ref, found, err
}

func (e *Engine) sweepUsedIDs(ctx context.Context) (more bool, err error) {
	var old []Ref
	var next []byte
	err = e.view(func(r store.Reader) {
		now, seen := store.At(e.now()), 0
		for name, used := range r.UsedIDs(string(r.Checkpoint(sweptUsedIDs))) {
			if used.Until <= now {
				old = append(old, store.ParseRef(name))
			}
			if seen++; seen == sweepStep {
				next = []byte(name)
				break
			}
		}
	})
	if err != nil {
		return false, err
	}
	return next != nil, e.update(ctx, func(c *change) error {
		for _, ref := range old {
			if used := c.UsedID(ref); used != nil && used.Until <= c.now {
				c.DeleteUsedID(ref)
			}
		}
		c.PutCheckpoint(sweptUsedIDs, next)
		return nil
	})
}
