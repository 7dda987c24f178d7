package main

import (
	"context"
	"fmt"
	"time"
)

const crowded = "crowded"

var parkedMessages = scenario{
	name: "parked", about: "Other groups, while 1,000,000 messages are parked behind one",
	setUp: besideCrowd(park), targets: crowdTargets,
}

var openGroups = scenario{
	name: "open-groups", about: "Other groups, while 1,000,000 numbered groups are open",
	setUp: besideCrowd(open), targets: crowdTargets,
}

var crowdTargets = []target{figure(memory, crowded).atMost(300), ratio(rate, crowded, usual).atLeast(0.9)}

// A crowding puts a burden of some size on a node, in the groups after the usual ones.
// Its result is called after the last turn, to bring on the messages that show that nothing was lost.
type crowding func(ctx context.Context, n *node, l *ledger, size int) (afterwards func(context.Context) error, err error)

// besideCrowd compares deliveries through the mailbox of a crowded node with those through a fresh one's.
func besideCrowd(crowd crowding) setUp {
	return func(ctx context.Context, t *trial) ([]contender, error) {
		size := scaled(t.settings, 1_000_000)
		full, fullLedger, err := t.startLasting(ctx, toMailbox, usualGroups+size)
		if err != nil {
			return nil, err
		}
		afterwards, err := crowd(ctx, full, fullLedger, size)
		if err != nil {
			return nil, err
		}
		full.Pause()
		fresh, freshLedger, err := t.startLasting(ctx, toMailbox, usualGroups)
		if err != nil {
			return nil, err
		}
		fresh.Pause()
		t.finally(func(ctx context.Context) error { return full.awake(func() error { return afterwards(ctx) }) })
		return []contender{{crowded, deliveries(full, fullLedger)}, {usual, deliveries(fresh, freshLedger)}}, nil
	}
}

// deliveries has each sender wait for its message's delivery, so intake cannot run ahead.
func deliveries(n *node, l *ledger) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		taken := figures{}
		return taken, n.awake(func() error {
			return n.reading(ctx, l, func(ctx context.Context) error {
				rates, err := t.rates(ctx, singles(l, postSingles(n.address, "Relay-Wait: delivered\r\n"), fullLoad), n, l.arrivals)
				if err != nil {
					return err
				}
				taken[rate] = rates[0]
				taken[memory], err = peakMebibytes(n.Process)
				return err
			})
		})
	}
}

// park refuses a group's first message, and sends its followers.
func park(ctx context.Context, n *node, l *ledger, size int) (func(context.Context) error, error) {
	group, first := span{usualGroups, 1}, l.firstID(usualGroups)
	if err := n.fill(ctx, l, group, 1, false); err != nil {
		return nil, err
	}
	pulled, err := n.pull(ctx, patience)
	if err != nil {
		return nil, err
	}
	if err := n.acknowledge(ctx, pulled, refusal{senderName, first, "to hold its group"}); err != nil {
		return nil, err
	}
	retry := func(ctx context.Context) error { return n.operate(ctx, "messages/"+senderName+"/"+first+"/retry") }
	return retry, n.reading(ctx, l, func(ctx context.Context) error {
		if err := n.fill(ctx, l, group, size, false); err != nil {
			return err
		}
		if err := awaitCount(ctx, n.parked(ctx), int64(size), 100*time.Millisecond); err != nil {
			return fmt.Errorf("messages that are parked: %w", err)
		}
		return nil
	})
}

func (n *node) parked(ctx context.Context) gauge {
	return func() (count float64, err error) {
		groups, err := inspect[struct {
			Parked float64 `json:"parked"`
		}](ctx, n, "held-groups")
		for _, group := range groups {
			count += group.Parked
		}
		return count, err
	}
}

// open delivers number 1 of each group. Had the node forgotten a group, its number 2 would wait for ever.
func open(ctx context.Context, n *node, l *ledger, size int) (func(context.Context) error, error) {
	some := min(size, 10_000)
	goOn := func(ctx context.Context) error { return n.fill(ctx, l, span{usualGroups, some}, some, true) }
	return goOn, n.reading(ctx, l, func(ctx context.Context) error {
		if err := n.fill(ctx, l, span{usualGroups, size}, size, true); err != nil {
			return err
		}
		return l.awaitAll(ctx)
	})
}
