// Package engine is a node without its transports: it accepts, orders, queues, retries and settles
// messages, and knows what became of each.
//
// Every decision that changes a message is made in a change, on the journal's one writer, so none
// races with another. Memory holds only a bounded window on each queue, and can be lost at any time.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
	"github.com/relay/relay/journal"
)

// An Engine is safe for concurrent use.
type Engine struct {
	journal *journal.Journal
	log     zerolog.Logger
	// now reads the wall clock, which may jump. Waits are measured with package time.
	now func() time.Time

	// current is replaced on the writer, so that a change sees one set of rules.
	current atomic.Pointer[rules]
	// enacted fires when other rules are in force, and synced.
	enacted wake.Signal
	// moving belongs to the writer. It is set while a backlog follows changed routes.
	moving *move
	// fellBehind fires when a subscription's arrears have grown.
	fellBehind wake.Signal
	// keptVerdicts belongs to the writer.
	keptVerdicts keptVerdicts
	// overdrafts holds what an account had when the disk first had room only for its missing numbers. It belongs to the writer.
	overdrafts map[store.Counter]int64

	links     links
	mailboxes mailboxes
	census    census
	watches   watches
	alarm     alarm
	uploads   uploads
	memory    memory.Budget
	sidings   sidings
	moved     movedQueues
	waysIn    waysIn
	// releasingUntil is how long a numbered group may still be waiting for a step of its release. After that,
	// unnumbered messages are spared a look at their group. It belongs to the writer.
	releasingUntil store.Time
	// fanOut has the copies that the requests at the writer may make. One sender can have two full changes of them.
	fanOut *memory.Pool
	// dryRuns has the one turn that parties take at dry runs.
	dryRuns *memory.Pool
	// checks is the turn at CheckPayload.
	checks     *memory.Pool
	filterPace filterPace
	// inWindows counts the windows on all queues, and what waits in them.
	inWindows windowLoad
	// spoilt holds the names of payload files that a read has found damaged.
	spoilt sync.Map
	// backingUp keeps housekeeping from removing payload files.
	backingUp atomic.Bool

	// life ends with Close, and draining with Drain.
	life       context.Context
	draining   context.Context
	drain      context.CancelFunc
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open starts an engine on a journal, which stays the caller's to close. If the routes have
// changed, it first moves the backlog to where they now lead.
func Open(ctx context.Context, j *journal.Journal, config Config) (*Engine, error) {
	e := &Engine{
		journal:    j,
		log:        config.Log,
		now:        host.From(ctx).Now,
		memory:     memory.NewBudget(),
		fanOut:     memory.NewShares(3 * mostCopies),
		dryRuns:    memory.NewTurn(),
		checks:     memory.NewTurn(),
		overdrafts: map[store.Counter]int64{},
	}
	if err := e.view(e.noteEarlierReleases); err != nil {
		return nil, err
	}
	rules, err := e.newRulesFor(config)
	if err != nil {
		return nil, err
	}
	e.current.Store(rules)
	moreAccounts, err := e.recountFirst(ctx, recountAtStart)
	if err != nil {
		return nil, err
	}
	if err := e.OpenLinks(config); err != nil {
		return nil, err
	}
	if err := e.loadSubscriptions(); err != nil {
		return nil, err
	}
	if err := e.followRoutes(ctx); err != nil {
		return nil, err
	}
	if err := e.followParties(ctx); err != nil {
		return nil, err
	}
	if err := e.followRights(ctx); err != nil {
		return nil, err
	}
	err = e.update(ctx, func(c *change) error {
		c.beginWalks()
		c.followChannels()
		return nil
	})
	if err != nil {
		return nil, err
	}
	// This comes last, so that a start which is refused leaves the pause to one with the right links.
	if err := e.pauseIfTold(ctx); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	e.life, e.stop = life, stop
	e.draining, e.drain = context.WithCancel(life)
	e.background.Go(func() { e.runTimers(life) })
	e.background.Go(func() { e.keepHouse(life) })
	e.background.Go(func() { e.memory.MakeRoom(life, j.CutCache) })
	e.background.Go(func() { e.sweep(life) })
	e.background.Go(func() { e.compileFilters(life) })
	e.background.Go(func() { e.catchUp(life) })
	e.background.Go(func() { e.watchLeases(life) })
	e.background.Go(func() { e.handOver(life) })
	e.background.Go(func() { e.warn(life, e.retimeGaps(life), "applying the terms to open gaps") })
	if moreAccounts {
		e.background.Go(func() { e.warn(life, e.recount(life), "moving backlogs to their present quotas") })
	}
	return e, nil
}

// Drain ends every long poll and wait, now and from now on. All else goes on working.
func (e *Engine) Drain() { e.drain() }

// Draining returns a channel that Drain closes, for transports that keep long polls of their own.
func (e *Engine) Draining() <-chan struct{} { return e.draining.Done() }

// Close stops the engine's own work. The caller has stopped the transports.
func (e *Engine) Close() {
	e.stop()
	e.background.Wait()
}

// Ready returns nil while the journal can accept a message.
func (e *Engine) Ready() error {
	switch {
	case e.journal.Err() != nil:
		return unavailable(e.journal.Err())
	case e.draining.Err() != nil:
		return errStopping()
	case e.journal.Headroom() < 0:
		return errDiskFull()
	}
	return nil
}

// Node returns this node's name.
func (e *Engine) Node() string { return e.journal.Node() }

// Now reads the wall clock of the node's host.
func (e *Engine) Now() time.Time { return e.now() }

// StoreID returns the random id of this node's store.
func (e *Engine) StoreID() string { return e.journal.StoreID() }

// Load implements link.Checkpoints.
func (e *Engine) Load(key string) (value []byte, err error) {
	err = e.view(func(r store.Reader) { value = r.Checkpoint(key) })
	return value, err
}

// Save implements link.Checkpoints.
func (e *Engine) Save(ctx context.Context, checkpoints ...link.Checkpoint) error {
	return e.update(ctx, func(c *change) error { return c.moveCheckpoints(checkpoints) })
}

func (e *Engine) view(read func(store.Reader)) error {
	return unavailable(e.journal.View(func(r *journal.Reader) error {
		read(store.Read(r))
		return nil
	}))
}

// unavailable gives a fault of the journal a code, and a detail that is fit for partners.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	detail := "the journal cannot be used"
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		detail = "the request was given up before its turn"
	}
	return fmt.Errorf("%w: %w", hop.Errorf(hop.Unavailable, "%s", detail), cause)
}

func errStopping() error { return hop.Errorf(hop.Unavailable, "the node is stopping") }

func errDiskFull() *hop.Error {
	return hop.Errorf(hop.DiskFull, "free disk space is at its floor; nothing new is accepted until the backlog drains")
}

// warn logs a failure of background work, which its loop tries again.
func (e *Engine) warn(ctx context.Context, err error, doing string) {
	if err != nil && ctx.Err() == nil && e.journal.Err() == nil {
		e.log.Error().Err(err).Msg(doing + " failed")
	}
}
