package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// Replay delivers a settled message that is still retained once more, as a new message that refers to it.
func (e *Engine) Replay(ctx context.Context, actor string, ref Ref) (hop.Receipt, error) {
	return e.replayOnce(ctx, actor, ref, rand.Text())
}

// replayOnce makes no second replay of a message with the same key.
func (e *Engine) replayOnce(ctx context.Context, actor string, ref Ref, key string) (receipt hop.Receipt, err error) {
	err = e.update(ctx, func(c *change) error {
		identity := c.Identity(ref)
		if identity == nil {
			return errUnknownMessage(ref)
		}
		if !isSettled(c.Reader, identity) {
			return hop.Errorf(hop.Conflict, "message %q is not settled; a replay would deliver it twice", ref.ID)
		}
		record := c.Record(identity.Place)
		if record == nil {
			return errNotKept(ref)
		}
		if receipt, err = c.replay(record, fmt.Sprint(key, " ", record.Position)); err == nil && !receipt.Duplicate {
			c.logAction(actor, "replay", Action{From: ref.From, ID: ref.ID, To: identity.To, Detail: "as " + receipt.ID})
		}
		return err
	})
	return receipt, err
}

func (c *change) replay(record *store.Record, occasion string) (hop.Receipt, error) {
	if c.engine.journal.Headroom() < 0 {
		return hop.Receipt{}, errDiskFull()
	}
	if err := c.rules.checkPresent(c.rules.ownerOf(record)); err != nil {
		return hop.Receipt{}, err
	}
	again := c.again(record, occasion)
	again.Envelope.Expires = time.Time{}
	if again.Copy != nil && c.rules.routeOf(&again) == nil {
		return hop.Receipt{}, errSubscriptionGone()
	}
	return c.create(again), nil
}

// A ReplayRange selects one recipient's settled messages by when this node stored them.
type ReplayRange struct {
	To string `json:"to"`
	// From, if set, selects one sender's.
	From string `json:"from,omitempty"`
	// Since is included, and Until is not.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Key, if set, names the replay. Repeating one that broke off then replays nothing twice.
	Key string `json:"key,omitempty"`
}

func (r *ReplayRange) selects(record *store.Record) bool {
	at := record.StoredAt.Time()
	return record.Envelope.To == r.To && record.Copy == nil && (r.From == "" || record.Envelope.From == r.From) &&
		record.Envelope.Derived != hop.Replay && !at.Before(r.Since) && at.Before(r.Until)
}

// ReplayRange replays, in order, the selected messages that are retained on the recipient's route,
// other than replays and what an earlier party of that name was sent. It returns how many, with an error too.
func (e *Engine) ReplayRange(ctx context.Context, actor string, selection ReplayRange) (count int, err error) {
	route := e.rules().wayTo(selection.To)
	if route == nil || selection.To == "" {
		return 0, hop.Errorf(hop.UnknownRecipient, "no route leads to %.200q", selection.To)
	}
	if !selection.Since.Before(selection.Until) {
		return 0, hop.Errorf(hop.InvalidRequest, "since must be before until")
	}
	if selection.Key == "" {
		selection.Key = rand.Text()
	}
	queue := route.queue(selection.To)
	var tail uint64
	err = e.update(ctx, func(c *change) error {
		tail = c.Count(queue.Tail())
		c.logAction(actor, "replay", Action{From: selection.From, To: selection.To, Detail: fmt.Sprintf("stored from %s until %s",
			selection.Since.UTC().Format(time.RFC3339Nano), selection.Until.UTC().Format(time.RFC3339Nano))})
		return nil
	})
	for next := uint64(1); err == nil && next <= tail; {
		var numbers []uint64
		err = e.view(func(r store.Reader) { numbers, next = selection.step(r, e.rules(), queue, next, tail) })
		if err == nil && len(numbers) > 0 {
			err = e.replayAll(ctx, queue, numbers, selection.Key, &count)
		}
		if err == nil {
			err = unavailable(ctx.Err())
		}
	}
	return count, err
}

func (r *ReplayRange) step(in store.Reader, rules *rules, queue store.Queue, from, tail uint64) (numbers []uint64, next uint64) {
	var step budget
	for number, raw := range in.Records(queue, from) {
		if number > tail || !step.spend(in.Weight(raw)) {
			return numbers, number
		}
		record := in.Decode(raw)
		if r.selects(record) && in.IsSettled(queue.Place(number)) && !rules.wasEarlierParty(in, rules.takerOf(record), record.StoredAt) {
			numbers = append(numbers, number)
		}
	}
	return numbers, tail + 1
}

func (e *Engine) replayAll(ctx context.Context, queue store.Queue, numbers []uint64, key string, count *int) error {
	replayed := 0
	err := e.update(ctx, func(c *change) error {
		for _, number := range numbers {
			// It may have been trimmed since it was selected, and its file with it.
			if record := c.Record(queue.Place(number)); record != nil {
				// Retention can outlast the duplicate window, so two records may have one id.
				receipt, err := c.replay(record, fmt.Sprint(key, " ", record.Position))
				if err != nil {
					return err
				}
				if !receipt.Duplicate {
					replayed++
				}
			}
		}
		return nil
	})
	if err == nil {
		*count += replayed
	}
	return err
}
