package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// A dispatcher feeds a courier from its link's queue.
type dispatcher struct {
	*lender
	control *control
	courier link.Courier
	breaker breaker
}

// RunCourier delivers a route's messages until ctx ends, and returns once the calls under way are settled.
// Those go on until calls ends. One that is cut off is made again after the next start.
func (e *Engine) RunCourier(ctx, calls context.Context, kind Kind, route string, courier link.Courier, concurrency int) {
	control := e.links.get(linkName(kind, route))
	d := &dispatcher{lender: control.lender, control: control, courier: courier}
	d.breaker.policy = control.policy()
	// A new breaker takes the link to be up, so what an earlier one has benched is ready.
	d.with(func() { d.unbench(len(d.bench)) })

	var running sync.WaitGroup
	slots := make(chan struct{}, max(concurrency, 1))
	for ctx.Err() == nil {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			continue
		}
		taken, probe := d.next(ctx)
		running.Go(func() {
			defer func() { <-slots }()
			err := d.divert(calls, taken.diverted)
			for _, p := range taken.parcels {
				err = errors.Join(err, d.carry(calls, p, probe))
			}
			if err != nil {
				e.warn(ctx, err, "settling a message")
				wake.Sleep(ctx, time.Second, nil)
			}
		})
	}
	running.Wait()
}

// next waits for something to do. It returns nothing once ctx has ended.
func (d *dispatcher) next(ctx context.Context) (taken loan, probe bool) {
	for ctx.Err() == nil {
		changed := d.changed.Wait()
		var wait time.Duration
		d.gate.Lock()
		wait, probe = d.breaker.permit(time.Now(), d.control.resumptions())
		newest := probe && d.breaker.wantsNewest()
		d.gate.Unlock()
		if d.control.paused() || d.engine.journal.Err() != nil {
			wait = time.Hour
		}
		if wait == 0 {
			var err error
			if newest {
				err = d.promoteNewest()
			}
			if err == nil {
				taken, err = d.take(1, probe)
			}
			if err != nil {
				d.engine.warn(ctx, err, "reading a queue")
				wait, changed = time.Second, nil
			} else if len(taken.parcels)+len(taken.diverted) > 0 {
				if probe = probe && len(taken.parcels) > 0; probe {
					d.with(d.breaker.beginProbe)
				}
				return taken, probe
			} else if !taken.more {
				wait = time.Hour
			}
		}
		if wait > 0 {
			wake.Sleep(ctx, wait, changed)
		}
	}
	return loan{}, false
}

func (d *dispatcher) carry(ctx context.Context, p *parcel, probe bool) error {
	call := attempt{parcel: p, probe: probe, began: store.At(time.Now())}
	if why := d.engine.convert(p); why != nil {
		call.Result, call.local = link.Result{Verdict: link.Refuse, Code: why.Code, Reason: why.Detail}, true
	} else {
		call.Result = d.courier.Carry(ctx, &p.message)
	}
	if reply := call.Reply; reply != nil && reply.Release != nil {
		defer reply.Release()
	}
	if call.Verdict != link.Done && call.Verdict != link.Sent && ctx.Err() != nil {
		d.giveBack([]*parcel{p})
		return nil
	}
	var err error
	if call.Verdict == link.Gone {
		err = d.control.stop(ctx, call.Reason)
	}
	if d.blameLink(&call) {
		return err
	}
	return d.conclude(ctx, []*parcel{p}, func(c *change) error { return c.applyResult(d.queue, &call, d.breaker.policy) })
}

// blameLink lets the breaker judge a call. If the link is to blame, the message is put back as it was.
func (d *dispatcher) blameLink(call *attempt) (blamed bool) {
	d.with(func() {
		if blamed = d.breaker.judge(call, time.Now()); blamed {
			call.lane.benched, d.bench = true, append(d.bench, call.lane)
			d.takeBack(call.parcel)
			d.control.Down(errors.New(call.Reason))
		} else if !d.breaker.down {
			d.unbench(len(d.bench))
			d.control.Up()
		}
	})
	return blamed
}

func (c *change) applyResult(queue store.Queue, call *attempt, policy RetryPolicy) error {
	switch call.Verdict {
	case link.Done:
		if call.Code != "" {
			c.dropReply(call.Record, hop.Errorf(call.Code, "%s", call.Reason))
		}
		c.keepEvidence(call.Ref(), call.StoredAt, Received, call.Evidence)
		c.deliver(queue, call.entry)
		if call.Reply != nil && call.Envelope.ReplyWanted {
			return c.answer(call.Record, call.Reply)
		}
	case link.Refuse:
		c.divert(queue, c.reload(queue, call.number), hop.Errorf(cmp.Or(call.Code, hop.Refused), "%s", call.Reason))
	default:
		// What a consumer said after it was replaced does not count against the copy.
		if c.rules.isStray(queue, call.Record) {
			c.divert(queue, c.reload(queue, call.number), nil)
			break
		}
		if route := c.rules.routeOf(call.Record); call.Copy != nil && route != nil {
			policy = route.Retry
		}
		c.retryLater(queue, c.reload(queue, call.number), policy, &call.Result)
	}
	return nil
}
