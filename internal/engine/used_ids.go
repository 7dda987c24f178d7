package engine

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/relay/relay/internal/store"
)

// A gateway knows a repeat by its MessageId alone, and may remember that for longer than the duplicate window.
// So an id that went to a gateway leaves a row behind, and the next message under that id gets a Use, which goes
// into its MessageId. A Use follows from that row and the payload, and not from a clock or a counter. So a
// sender's retry gets the same one after a restore.

// leastUsedIDMemory is how long a row is kept, unless the partner's receipts are kept longer.
const leastUsedIDMemory = 90 * 24 * time.Hour

// useOf returns the Use of a new message. It is empty unless a gateway may know another message under its id.
func (c *change) useOf(a *arrival) string {
	// An id that no sender has chosen always stands for the same message.
	if len(c.rules.behind) == 0 || a.fresh || a.placeID || a.way == fromNode {
		return ""
	}
	e, used := &a.record.Envelope, c.UsedID(a.record.Ref())
	if used == nil {
		return ""
	}
	// A peer may send a message again after this node's window has ended.
	if e.Stamp != 0 && e.Stamp == used.Stamp {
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
	if len(c.rules.behind) == 0 || identity.Copy {
		return
	}
	kind, _ := splitQueue(identity.Place.Queue())
	keep := leastUsedIDMemory
	if route := c.rules.match(identity.To); route != nil && route.Kind == AS4 {
		kind = AS4
		if receipts := c.rules.Parties[route.Party].KeepReceipts; receipts != nil {
			keep = max(keep, *receipts)
		}
	}
	if kind == AS4 {
		charge := store.IDCharge{Account: identity.Charge.Account}
		c.PutUsedID(ref, &store.UsedID{Use: identity.Use, Stamp: identity.Stamp, Until: c.now.Add(keep), Charge: charge})
	}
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
