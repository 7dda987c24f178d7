package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// maxGoneFlows bounds a link's stored state. Further flows that are gone only back off.
const maxGoneFlows = 100

// A denial is a flow's own outage: the receiver turns its calls away, and may still take those of other flows.
type denial struct {
	// count is how often in a row it was turned away, and zero for a flow that is not denied.
	count     int
	since     store.Time
	notBefore time.Time
}

func (w *window) isDenied() bool { return w.denial.count > 0 }

func (a *attempt) wasDenied() bool { return a.Verdict == link.Denied || a.Verdict == link.Gone }

// permitDenied is permit for a flow that is denied. It gets one call at a time, whatever the others' success.
func (b *breaker) permitDenied(w *window, now time.Time) (purpose, time.Duration) {
	own := max(w.denial.notBefore.Sub(now), 0)
	switch {
	case w.out > 0 || b.down && b.probing:
		return probe, time.Hour
	case b.down:
		return probe, max(own, b.probeAt.Sub(now))
	}
	return trial, max(own, b.failingAt.Sub(now))
}

// noteDenial backs the call's flow off, and reports whether the receiver has taken another's message meanwhile.
func (b *breaker) noteDenial(call *attempt, now time.Time) (alone bool) {
	d := &call.lane.window.denial
	first := d.count == 0
	if first {
		d.since = store.At(now)
	}
	// Calls that were under way at the first denial tell nothing new.
	if first || call.purpose != ordinary {
		d.count++
		d.notBefore = now.Add(b.policy.probeDelay(d.count))
	}
	return !first && !b.down && b.proven >= d.since && now.Before(b.proofEnds)
}

func (w *window) flow() store.Flow { return store.Flow{From: w.key.from, To: w.key.to} }

// stopFlow has a flow get no more calls until an operator resumes the link.
func (c *control) stopFlow(ctx context.Context, flow store.Flow, reason string) error {
	reason = fmt.Sprintf("%s to a message from %q to %q", reason, flow.From, flow.To)
	stopped := false
	err := c.engine.update(ctx, func(ch *change) error {
		state := ch.Link(c.name)
		stopped = !state.Paused && len(state.Gone) < maxGoneFlows && !slices.Contains(state.Gone, flow)
		if stopped {
			c.set(ch, store.Link{Stopped: true, Reason: reason, Since: ch.now, Gone: append(state.Gone, flow)}, false)
		}
		return nil
	})
	if stopped && err == nil {
		c.log.Error().Str("error", reason).Msg("the link has stopped for one sender and recipient until an operator resumes it")
	}
	return err
}
