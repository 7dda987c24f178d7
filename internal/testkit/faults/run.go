package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/chain"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

const (
	brokers = 3
	// These are for each direction.
	groups    = 500
	clients   = 50
	batchSize = 100
	readers   = 2

	// lag is how many rounds the recipients may be behind when a fault strikes. Without such a bound,
	// the faults would be over before most messages had left the first node.
	lag = 3
	// mistreated is the share of the requests between peers, one in so many, that meet a fault of the proxy.
	mistreated = 30
)

// A run sends its messages in rounds. A fault strikes in each but the last, whose
// messages come behind anything that a fault made a node repeat.
type run struct {
	options
	chain   *chain.Chain
	flows   []*flow
	started time.Time
	// round is the latest that the senders may send.
	round atomic.Int64

	mu     sync.Mutex
	struck map[string]int
}

// A flow is the messages of one direction.
type flow struct {
	name    string
	sender  *partner.Client
	mailbox partner.Mailbox
	plan    workload.Plan
	history workload.History
}

func newRun(o options, c *chain.Chain) *run {
	r := &run{options: o, chain: c, started: time.Now(), struck: map[string]int{}}
	r.flows = []*flow{
		{name: "inwards, through a Kafka peer", sender: c.Acme, mailbox: partner.Mailbox{Client: c.ERP, Name: "erp"}},
		{name: "outwards, through a route and a source", sender: c.ERP, mailbox: partner.Mailbox{Client: c.Acme, Name: "acme", IDOf: workload.IDOf}},
	}
	for i, f := range r.flows {
		f.plan = workload.Plan{Seed: 2*o.seed + uint64(i), Groups: groups, MaxFill: 512}
		f.mailbox.Max, f.mailbox.Lease = 500, 2*time.Second
	}
	return r
}

// before returns how many messages of a flow come before a round.
func (r *run) before(round int) int {
	return (r.messages + 1) / 2 * max(0, round) / (r.faults + 1)
}

// progress adds up the flows.
func (r *run) progress() (acknowledged, received int) {
	for _, f := range r.flows {
		a, b := f.history.Progress()
		acknowledged, received = acknowledged+a, received+b
	}
	return acknowledged, received
}

// work returns nil once every fault has struck and healed, and as many messages have arrived as were sent.
func (r *run) work(ctx context.Context) error {
	ctx, abort := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer abort(nil)
	helpers.Go(func() { abort(r.watch(ctx)) })
	r.chain.Outer.Mistreat(mistreated)
	r.chain.Inner.Mistreat(mistreated)

	all, allCtx := errgroup.WithContext(ctx)
	for _, f := range r.flows {
		for range readers {
			helpers.Go(func() { abort(f.mailbox.Read(ctx, &f.history)) })
		}
		all.Go(func() error { return r.send(allCtx, f) })
	}
	all.Go(func() error { return r.strikeAll(allCtx) })
	if err := all.Wait(); err != nil {
		return err
	}
	return r.drain(ctx)
}

// send sends a fifth of each round one by one, from many clients, and the rest in batches.
func (r *run) send(ctx context.Context, f *flow) error {
	for round := range r.faults + 1 {
		if err := testkit.Await(ctx, func() bool { return r.round.Load() >= int64(round) }); err != nil {
			return err
		}
		from, to := r.before(round), r.before(round+1)
		singly := workload.Span{From: from, To: from + (to-from)/5}
		if err := f.plan.Send(ctx, &f.history, singly, clients, f.sender.To(f.mailbox.Name)); err != nil {
			return err
		}
		for from = singly.To; from < to; from += batchSize {
			if err := f.sendBatch(ctx, workload.Span{From: from, To: min(from+batchSize, to)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *flow) sendBatch(ctx context.Context, span workload.Span) error {
	var batch []workload.Message
	for number := span.From; number < span.To; number++ {
		m := f.plan.Message(number)
		f.history.Sent(m)
		batch = append(batch, m)
	}
	if err := f.sender.SendBatch(ctx, f.mailbox.Name, batch); err != nil {
		return fmt.Errorf("send the batch from %s: %w", batch[0].ID, err)
	}
	for _, m := range batch {
		f.history.Acknowledged(m.ID)
	}
	return nil
}

// drain waits until the recipients have everything, and each first hop knows it.
func (r *run) drain(ctx context.Context) error {
	total := r.before(r.faults + 1)
	for _, f := range r.flows {
		for number := total - groups; number < total; number++ {
			if err := f.sender.AwaitDelivered(ctx, f.plan.Message(number).ID); err != nil {
				return err
			}
		}
		err := testkit.Await(ctx, func() bool {
			_, received := f.history.Progress()
			return received >= total
		})
		if err != nil {
			return err
		}
		delivered, err := f.sender.Count(ctx, "delivered")
		if err != nil {
			return err
		}
		if delivered != total {
			return fmt.Errorf("%s: the first hop lists %d of %d messages as delivered", f.name, delivered, total)
		}
	}
	return nil
}

// watch returns an error once nothing has arrived for too long.
func (r *run) watch(ctx context.Context) error {
	for previous := 0; ; {
		limited, cancel := context.WithTimeoutCause(ctx, r.stall, fmt.Errorf("no message has arrived for %v", r.stall))
		received := previous
		err := testkit.Await(limited, func() bool {
			_, received = r.progress()
			return received > previous
		})
		cancel()
		if previous = received; err != nil {
			return err
		}
	}
}
