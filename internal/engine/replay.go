package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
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
		if receipt, err = c.replay(record, fmt.Sprint(key, " ", record.Position), 0); err == nil && !receipt.Duplicate {
			c.logAction(actor, "replay", Action{From: ref.From, ID: ref.ID, To: identity.To, Detail: "as " + receipt.ID})
		}
		return err
	})
	return receipt, err
}

// replay makes a message for whoever had its recipient's name at writtenAt or, if that is zero, has it now.
func (c *change) replay(record *store.Record, occasion string, writtenAt store.Time) (hop.Receipt, error) {
	if c.engine.journal.Headroom() < 0 {
		return hop.Receipt{}, errDiskFull()
	}
	if err := c.rules.checkPresent(c.rules.ownerOf(record)); err != nil {
		return hop.Receipt{}, err
	}
	again := c.again(record, occasion)
	again.Envelope.Expires = time.Time{}
	if again.Copy == nil && c.rules.role == alone {
		// Its sender did not ask for it, and must keep its room. A cluster's accounts have another use.
		again.Account = ""
	}
	if again.Copy != nil && c.rules.routeOf(&again) == nil {
		return hop.Receipt{}, errSubscriptionGone()
	}
	again.SenderRemoved = record.SenderRemoved || c.rules.wasEarlierParty(c.Reader, record.Envelope.From, record.StoredAt)
	receipt := c.createAsOf(again, writtenAt)
	if again.SenderRemoved {
		identity := c.Identity(again.Ref())
		if identity != nil {
			identity.SenderRemoved = true
			c.PutIdentity(again.Ref(), identity)
		}
	}
	return receipt, nil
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

// ReplayRange replays, in order, the selected messages that are retained, whichever route they took,
// other than replays and what an earlier party of that name was sent. It returns how many, with an error too.
func (e *Engine) ReplayRange(ctx context.Context, actor string, selection ReplayRange) (count int, err error) {
	if e.rules().wayTo(selection.To) == nil || selection.To == "" {
		return 0, hop.Errorf(hop.UnknownRecipient, "no route leads to %.200q", selection.To)
	}
	if !selection.Since.Before(selection.Until) {
		return 0, hop.Errorf(hop.InvalidRequest, "since must be before until")
	}
	if selection.Key == "" {
		selection.Key = rand.Text()
	}
	stretches, err := e.findStretches(ctx, &selection)
	if err != nil {
		return 0, err
	}
	err = e.update(ctx, func(c *change) error {
		c.logAction(actor, "replay", Action{From: selection.From, To: selection.To, Detail: fmt.Sprintf("stored from %s until %s",
			selection.Since.UTC().Format(time.RFC3339Nano), selection.Until.UTC().Format(time.RFC3339Nano))})
		return nil
	})
	if err != nil {
		return 0, err
	}
	// A group may have gone through several queues, so only the positions give its order. A message
	// has its turn once no stretch that is still unread has a lower position.
	var read []selected
	for i, s := range stretches {
		err := e.view(func(r store.Reader) {
			found, _ := selection.step(r, e.rules(), s.queue, s.first, s.last, func(*store.Record) {})
			read = append(read, found...)
		})
		if err != nil {
			return count, err
		}
		slices.SortStableFunc(read, byPosition)
		ready := len(read)
		if i+1 < len(stretches) {
			ready, _ = slices.BinarySearchFunc(read, stretches[i+1].lowest, byPosition)
		}
		if err := e.replayAll(ctx, read[:ready], selection.Key, &count); err != nil {
			return count, err
		}
		read = read[ready:]
	}
	return count, nil
}

// A selected is a message that is to be replayed.
type selected struct {
	place    store.Place
	position uint64
}

func byPosition(a, b selected) int { return cmp.Compare(a.position, b.position) }

// A stretch is a part of a queue that one step reads, and that holds selected messages.
type stretch struct {
	queue       store.Queue
	first, last uint64
	lowest      selected
}

// findStretches returns where the selected messages are, by each stretch's lowest position.
// It refuses a selection whose positions do not give the order of its numbers.
func (e *Engine) findStretches(ctx context.Context, selection *ReplayRange) (stretches []stretch, err error) {
	tails := map[store.Queue]uint64{}
	err = e.view(func(r store.Reader) {
		for queue := range r.Queues() {
			if mayHaveCarried(queue, selection.To) {
				tails[queue] = r.Count(queue.Tail())
			}
		}
	})
	order := passedOrder{}
	var refusal error
	check := func(record *store.Record) { refusal = cmp.Or(refusal, order.add(record)) }
	for _, queue := range slices.Sorted(maps.Keys(tails)) {
		for next := uint64(1); err == nil && next <= tails[queue]; {
			var found []selected
			first := next
			err = e.view(func(r store.Reader) { found, next = selection.step(r, e.rules(), queue, first, tails[queue], check) })
			if len(found) > 0 {
				stretches = append(stretches, stretch{queue, first, next - 1, slices.MinFunc(found, byPosition)})
			}
			err = cmp.Or(err, refusal, unavailable(ctx.Err()))
		}
	}
	slices.SortStableFunc(stretches, func(a, b stretch) int { return byPosition(a.lowest, b.lowest) })
	return stretches, err
}

// mayHaveCarried reports whether a route may ever have led a recipient's messages to a queue.
func mayHaveCarried(queue store.Queue, to string) bool {
	if kind, name := splitQueue(queue); kind == Mailbox || kind == topic {
		return name == to
	}
	return queue != handedOver && !isConsumerLink(string(queue))
}

// step reads a bounded part of a queue, and shows visit each record that it selects.
func (r *ReplayRange) step(in store.Reader, rules *rules, queue store.Queue, from, tail uint64, visit func(*store.Record)) (found []selected, next uint64) {
	var step budget
	rerouted := queue != rules.queueFor(r.To)
	var passedOn store.Time
	if rules.mailboxOf(r.To) != &unroutedMailbox {
		passedOn = rules.passedOnAt(in, r.To)
	}
	for number, raw := range in.Records(queue, from) {
		if number > tail || !step.spend(in.Weight(raw)) {
			return found, number
		}
		record := in.Decode(raw)
		if !r.selects(record) || !in.IsSettled(queue.Place(number)) || failedBeyond(in, queue.Place(number), record) {
			continue
		}
		// What went by another link was the party's of that time, wherever the route leads now.
		earlier := rules.wasEarlierParty(in, rules.takerOf(record), record.StoredAt) || rerouted && rules.wasEarlierParty(in, r.To, record.StoredAt)
		if !earlier && record.StoredAt > passedOn {
			visit(record)
			found = append(found, selected{queue.Place(number), record.Position})
		}
	}
	return found, tail + 1
}

// failedBeyond reports whether a settled record is known to have failed at a later hop, whose operator decides what becomes of it.
func failedBeyond(in store.Reader, place store.Place, record *store.Record) bool {
	if !place.Queue().LeadsToPeer() {
		return false
	}
	identity := in.Identity(record.Ref())
	return identity != nil && identity.Place == place && identity.State == hop.Failed
}

// replayAll replays messages in changes of bounded size.
func (e *Engine) replayAll(ctx context.Context, all []selected, key string, count *int) error {
	for len(all) > 0 {
		replayed := 0
		err := e.update(ctx, func(c *change) error {
			var step budget
			for ; len(all) > 0; all = all[1:] {
				record := c.Record(all[0].place)
				// It may have been trimmed since it was selected, and its file with it.
				if record == nil {
					continue
				}
				if !step.spend(weight(record) + len(record.Data)) {
					break
				}
				// Retention can outlast the duplicate window, so two records may have one id.
				receipt, err := c.replay(record, fmt.Sprint(key, " ", record.Position), record.StoredAt)
				if err != nil {
					return err
				}
				if !receipt.Duplicate {
					replayed++
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		*count += replayed
	}
	return nil
}
