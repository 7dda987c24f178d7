package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// downLogInterval is how often a link that stays down says so.
const downLogInterval = time.Minute

// A control holds the health of one link or source, and what an operator has told it.
type control struct {
	engine *Engine
	kind   Kind
	name   string
	log    zerolog.Logger
	// changed fires when the link is paused or resumed, and for a stream when its queue grows.
	changed wake.Signal
	// A Kafka link or peer has a stream, and a webhook a lender.
	stream *stream
	lender *lender
	// owed fires when a peer is owed outcomes.
	owed wake.Signal

	mu        sync.Mutex
	retry     RetryPolicy
	stored    store.Link
	resumed   int
	sessions  map[*context.CancelFunc]struct{}
	failures  int
	downSince time.Time
	flapping  flapping
	loggedAt  time.Time
	lastError string
	counts    LinkCounts
	// deferred is what a source has left for later.
	deferred []link.Deferred
}

func newControl(e *Engine, kind Kind, name string, retry RetryPolicy, stored store.Link) *control {
	c := &control{engine: e, kind: kind, name: name, retry: retry, stored: stored, log: e.log.With().Str("link", name).Logger()}
	if stored.Paused {
		c.log.Warn().Str("error", stored.Reason).Msg("the link is paused until an operator resumes it")
	}
	return c
}

// Control returns the control of a configured link or source.
func (e *Engine) Control(kind Kind, name string) link.Control {
	return e.links.get(linkName(kind, name))
}

func (c *control) Run(ctx context.Context, session func(context.Context) error) {
	for ctx.Err() == nil {
		changed, resumptions := c.changed.Wait(), c.resumptions()
		wait, err := time.Hour, c.runSession(ctx, session)
		stop, stopped := errors.AsType[*link.Stop](err)
		switch {
		case ctx.Err() != nil:
			return
		case stopped:
			if c.stopAt(ctx, stop) == nil {
				continue
			}
			wait, changed = c.policy().Probe, nil
		case c.resumptions() != resumptions:
			continue
		case !c.paused():
			if err != nil {
				c.Down(err)
			}
			wait, changed = c.backOff(err), nil
		}
		wake.Sleep(ctx, wait, changed)
	}
}

func (c *control) runSession(ctx context.Context, session func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	if c.stored.Paused {
		c.mu.Unlock()
		return nil
	}
	if c.sessions == nil {
		c.sessions = map[*context.CancelFunc]struct{}{}
	}
	c.sessions[&cancel] = struct{}{}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.sessions, &cancel)
	}()
	return session(ctx)
}

func (c *control) backOff(err error) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures++
	wait := c.retry.probeDelay(c.failures)
	if coded, ok := errors.AsType[*hop.Error](err); ok {
		wait = max(wait, min(coded.RetryAfter, c.retry.Probe))
	}
	return wait
}

func (c *control) Up() {
	c.mu.Lock()
	since := c.downSince
	c.failures, c.downSince = 0, time.Time{}
	if !since.IsZero() {
		c.flapping.lastUp = time.Now()
	}
	c.mu.Unlock()
	if !since.IsZero() {
		c.log.Info().Stringer("after", time.Since(since).Round(time.Millisecond)).Msg("the link is up")
	}
}

func (c *control) Down(err error) {
	now := time.Now()
	c.mu.Lock()
	news := c.downSince.IsZero() || now.Sub(c.loggedAt) >= downLogInterval
	if c.downSince.IsZero() {
		c.downSince = now
		c.flapping.wentDown(now)
	}
	if c.lastError = clip(err.Error(), 4*maxReason); news {
		c.loggedAt = now
	}
	c.mu.Unlock()
	if news {
		c.log.Warn().Err(err).Msg("the link is down; its messages wait")
	}
}

func (c *control) state() store.Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stored
}

func (c *control) policy() RetryPolicy {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.retry
}

func (c *control) setPolicy(policy RetryPolicy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retry = policy
}

func (c *control) paused() bool { return c.state().Paused }

// resumptions counts how often an operator has resumed the link.
func (c *control) resumptions() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resumed
}

func (c *control) Position() *link.Position { return c.state().Position }

func (c *control) Positioned(ctx context.Context) error {
	used, since := c.resumptions(), c.state().Since
	return c.engine.update(ctx, func(ch *change) error {
		// A position that an operator gave since is for the next session, even if it is not yet synced.
		if state := ch.Link(c.name); used == c.resumptions() && state.Since == since && !state.Paused {
			state.Position = nil
			c.set(ch, state, false)
		}
		return nil
	})
}

// stopAt pauses the link on its own word, and says where it goes on if it is resumed without a position.
func (c *control) stopAt(ctx context.Context, stop *link.Stop) error {
	if !c.paused() {
		c.log.Error().Str("error", stop.Reason).Msg("the link has stopped until an operator resumes it")
	}
	return c.engine.update(ctx, func(ch *change) error {
		c.set(ch, store.Link{Paused: true, Stopped: true, Reason: stop.Reason, Since: ch.now, Position: stop.Position, NeedsPosition: stop.NeedsPosition}, false)
		return nil
	})
}

// set stores the link's state, and acts on it once that is synced.
func (c *control) set(ch *change, state store.Link, resumed bool) {
	ch.PutLink(c.name, state)
	ch.OnSync(func() {
		c.mu.Lock()
		if c.stored = state; resumed {
			c.resumed, c.failures = c.resumed+1, 0
		}
		if state.Paused {
			for cancel := range c.sessions {
				(*cancel)()
			}
		}
		c.mu.Unlock()
		c.changed.Fire()
		if c.lender != nil {
			c.lender.changed.Fire()
		} else if c.kind == Mailbox {
			c.engine.mailboxes.wake("")
		}
	})
}
