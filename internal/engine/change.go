package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// A change is one atomic step of the engine. It gathers what is cheaper done once, at its end,
// and whom to wake when it is synced.
type change struct {
	store.Tx
	engine *Engine
	// rules, if the change replaces them, are in force from the next change on.
	rules *rules
	now   store.Time
	// judged is what the filters have already said of the message that is being stored.
	judged *judgement
	// fanOut is the weight of the copies that it has made of new messages.
	fanOut   int
	progress map[uint64]*progress
	// sequenced is what it has released of the waiting messages of all groups. Held groups have a budget
	// of their own, or a flood of these would put off everyone's retries.
	sequenced budget
	// unwritten is the bytes of the payloads that the change has found room for, and that no file holds.
	unwritten int64
	// overdrawing says that its request may bring missing numbers for which the disk has no room.
	overdrawing bool
	// takenBy is the reader whose lease the change settles, if that is not the recipient.
	takenBy string

	holds       map[store.Lane]*heldLane
	stirred     []store.Lane
	settlements []*settlement
	turns       []queuedTurn
	outcomes    map[string][]hop.Outcome

	grown []store.Queue
	// wereIdle holds the recipients' accounts that were next to empty when the change began, and are not now.
	wereIdle   map[string]bool
	news       []Ref
	nextTimer  store.Time
	failures   []failure
	tallies    []tally
	filled     []*subscriber
	fellBehind bool
}

// A message is a record with its identity.
type message struct {
	*store.Record
	identity *store.Identity
}

// update makes a change, and returns once it is synced. An error of decide undoes all of it.
func (e *Engine) update(ctx context.Context, decide func(*change) error) error {
	c := &change{engine: e}
	var refusal error
	err := e.journal.Update(ctx, func(tx *journal.Tx) error {
		c.Tx, c.rules, c.now = store.Write(tx), e.rules(), store.At(e.now())
		if refusal = decide(c); refusal != nil {
			return errRefused
		}
		c.releaseHolds()
		c.writeQueuedTurns()
		c.writeSettlements()
		c.writeProgress()
		for peer, outcomes := range c.outcomes {
			c.OweOutcomes(peer, outcomes)
		}
		if c.rules != e.rules() {
			e.enact(c.Reader, c.rules)
			tx.OnSync(e.enacted.Fire)
		}
		tx.OnSync(c.wake)
		return nil
	})
	switch {
	case err == nil:
		c.logFailures()
		return nil
	case errors.Is(err, errRefused):
		return refusal
	}
	return unavailable(err)
}

// updateForCaller is update for a change that a request asks for. It is refused if a reload has removed the
// request's credential by then, so that the credential never has that reload's rights.
func (e *Engine) updateForCaller(ctx context.Context, decide func(*change) error) error {
	return e.update(ctx, func(c *change) error {
		if err := link.CheckCaller(ctx); err != nil {
			return err
		}
		return decide(c)
	})
}

var errRefused = errors.New("refused")

func (c *change) wake() {
	e := c.engine
	c.publishCounts()
	slices.Sort(c.grown)
	for _, queue := range slices.Compact(c.grown) {
		e.wakeQueue(queue)
	}
	for peer := range c.outcomes {
		if control := e.links.get(linkName(PeerLink, peerOf(peer))); control != nil {
			control.owed.Fire()
		}
	}
	e.watches.wake(c.news)
	if c.fellBehind {
		e.fellBehind.Fire()
	}
	if c.nextTimer != 0 {
		e.alarm.set(c.nextTimer)
	}
}

func (c *change) append(queue store.Queue, record *store.Record) store.Place {
	if len(c.grown) == 0 || c.grown[len(c.grown)-1] != queue {
		c.grown = append(c.grown, queue)
	}
	place := c.Append(queue, record)
	c.noteFlow(place, record)
	if place.Number == 1 {
		// A party can bring about any number of queues, by the names of mailboxes and by its subscriptions.
		c.ChargeQueue(queue, c.rules.idAccount(record))
	}
	return place
}

// timerDue is when a timer fires that is asked for at due.
func (c *change) timerDue(due store.Time, kind store.TimerKind) store.Time {
	due = max(due, 1)
	if kind == store.ExpiryTimer || kind == store.RetryTimer {
		// A party chooses these times, and a timer outlives its message. One that fires early is set again.
		const day = 24 * time.Hour
		due = min(due, store.At(c.now.Time().Truncate(day).Add(7*day)))
	}
	return due
}

func (c *change) setTimer(due store.Time, kind store.TimerKind, subject string) {
	due = c.timerDue(due, kind)
	c.PutTimer(store.Timer{Due: due, Kind: kind, Subject: subject})
	if c.nextTimer == 0 || due < c.nextTimer {
		c.nextTimer = due
	}
}

// load joins an unsettled record with its identity, which cannot have been forgotten.
func (c *change) load(record *store.Record) message {
	identity := c.Identity(record.Ref())
	if identity == nil {
		c.Abort(fmt.Errorf("message %q from %q is unsettled but has no identity", record.Ref().ID, record.Ref().From))
	}
	return message{record, identity}
}

func (c *change) moveCheckpoints(checkpoints []link.Checkpoint) error {
	for _, checkpoint := range checkpoints {
		if !bytes.Equal(c.Checkpoint(checkpoint.Key), checkpoint.Old) {
			return link.ErrStale
		}
		c.PutCheckpoint(checkpoint.Key, checkpoint.New)
	}
	return nil
}
