package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// RunCourier delivers a route's messages until ctx ends, and returns once the calls under way are settled.
// Those go on until calls ends. One that is cut off is made again after the next start.
func (e *Engine) RunCourier(ctx, calls context.Context, kind Kind, route string, courier link.Courier, concurrency int) {
	e.RunCourierWithin(ctx, calls, kind, route, courier, wake.NewSlots(max(concurrency, 1)))
}

// RunCourierWithin is RunCourier for a route that may share its slots with others. Each call takes one.
func (e *Engine) RunCourierWithin(ctx, calls context.Context, kind Kind, route string, courier link.Courier, slots wake.Lock) {
	control := e.links.get(linkName(kind, route))
	d := &dispatcher{lender: control.lender, control: control, courier: courier, slots: slots, concurrency: cap(slots)}
	d.breaker.policy = control.policy()
	// A new breaker takes the link to be up, so what an earlier one has benched is ready.
	d.with(d.unbenchAll)

	var running sync.WaitGroup
	defer running.Wait()
	for {
		found, ok := d.next(ctx)
		if !ok {
			return
		}
		running.Go(func() {
			defer d.end(found)
			err := d.divert(calls, found.diverted)
			for _, p := range found.parcels {
				err = errors.Join(err, d.carryWithRoom(ctx, calls, p, found.purpose, found.room == nil))
			}
			if err != nil {
				e.warn(ctx, err, "settling a message")
				wake.Sleep(ctx, time.Second, nil)
			}
		})
	}
}

func (d *dispatcher) unbenchAll() {
	for _, w := range d.flows.turns {
		w.unbench(len(w.bench))
	}
}

// carryWithRoom makes a call once there is memory for it. A message that may no longer go by then is put back.
func (d *dispatcher) carryWithRoom(ctx, calls context.Context, p *parcel, why purpose, isFirst bool) error {
	room, mayGo := d.holdForCall(ctx, p, isFirst)
	defer room.release()
	// A courier that a reload has stopped may have taken a message that is meant for its successor.
	if mayGo && ctx.Err() == nil {
		return d.carry(calls, p, why, room.payload)
	}
	d.with(func() {
		if why == probe {
			d.breaker.probing = false
		}
		p.lane.window.takeBack(p)
	})
	return nil
}

func (d *dispatcher) carry(ctx context.Context, p *parcel, why purpose, claim *memory.Claim) error {
	call := attempt{parcel: p, purpose: why, began: store.At(time.Now())}
	switch refusal, cutOff := d.engine.convert(ctx, p); {
	case cutOff != nil:
		d.giveBack([]*parcel{p})
		return nil
	case refusal != nil:
		call.Result, call.local = link.Result{Verdict: link.Refuse, Code: refusal.Code, Reason: refusal.Detail}, true
	default:
		claim.Resize(p.heldMemory())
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
		err = d.control.stopFlow(ctx, p.lane.window.flow(), call.Reason)
	}
	blamed, down := d.blameLink(&call)
	if !blamed {
		return d.conclude(ctx, []*parcel{p}, func(c *change) error { return c.applyResult(d.queue, &call, d.breaker.policy) })
	}
	defer d.giveBack([]*parcel{p})
	// While the link is up, only the trail can show that one flow is denied.
	if call.mayBeTheMessage() || !down {
		return errors.Join(err, d.engine.update(context.WithoutCancel(ctx), func(c *change) error {
			c.noteUncounted(d.queue, &call)
			return nil
		}))
	}
	return err
}

// blameLink lets the breaker judge a call. If the link is down or the flow is denied, the message's lane waits on the bench.
func (d *dispatcher) blameLink(call *attempt) (blamed, down bool) {
	d.with(func() {
		wasDown := d.breaker.down
		blamed = d.breaker.judge(call, time.Now())
		down = d.breaker.down
		switch w := call.lane.window; {
		case blamed && (down || call.wasDenied()):
			call.lane.benched, w.bench = true, append(w.bench, call.lane)
			if down {
				d.control.Down(errors.New(call.Reason))
			}
		case !down:
			if wasDown {
				d.unbenchAll()
			} else if call.purpose != ordinary {
				w.unbench(len(w.bench))
			}
			d.control.Up()
		}
	})
	return blamed, down
}

// noteUncounted shows the sender an attempt that uses up no retries, since the link may be to blame.
func (c *change) noteUncounted(queue store.Queue, call *attempt) {
	m := c.load(c.reload(queue, call.number).Record)
	m.Uncounted++
	c.noteFailedAttempt(m, call.Reason)
	c.rewrite(m)
	c.reportAttempt(m)
}

func (c *change) applyResult(queue store.Queue, call *attempt, policy RetryPolicy) error {
	switch call.Verdict {
	case link.Done:
		if call.Code != "" {
			c.dropReply(call.Record, hop.Errorf(call.Code, "%s", call.Reason))
		}
		keepsReply := call.Reply != nil && call.Envelope.ReplyWanted
		if keepsReply && !c.hasRoomForReply(call.Record, call.Reply.Payload) {
			keepsReply = false
			c.dropReply(call.Record, hop.Errorf(hop.QuotaExceeded, "the reply was not kept, because too much that its sender asked for is not yet collected"))
		}
		c.keepEvidence(call.Ref(), call.StoredAt, Received, call.Evidence)
		c.deliver(queue, call.entry)
		if keepsReply {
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
