package main

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A sender is one connection. It returns nil once the whole batch is acknowledged.
type sender func(batch []message) error

// A dialler opens the connection with a number. It is closed when ctx ends.
type dialler func(ctx context.Context, connection int) (sender, error)

// A load keeps one request under way on each connection. No two connections share a group, so each group has an order.
type load struct {
	ledger *ledger
	dial   dialler
	// batch is the messages in a request.
	connections, batch int
	groups             span
	// total, if set, ends the load after so many messages.
	total int
	// interval, if set, is the time between requests, over all connections.
	interval time.Duration
}

// A span is a range of groups.
type span struct{ first, count int }

var usualSpan = span{0, usualGroups}

// singles is a load of one message a request, over the usual groups.
func singles(l *ledger, dial dialler, connections int) load {
	return load{ledger: l, dial: dial, connections: connections, batch: 1, groups: usualSpan}
}

// during runs the load for as long as measure takes, and then waits for the answers under way.
func (l load) during(ctx context.Context, measure func(context.Context) error) error {
	return alongside(ctx, measure, l.run)
}

// alongside keeps traffic going until work is over, and lets it end in good order. An error in either cancels the other.
func alongside(ctx context.Context, work func(context.Context) error, traffic func(ctx context.Context, over *atomic.Bool) error) error {
	all, ctx := errgroup.WithContext(ctx)
	var over atomic.Bool
	all.Go(func() error { return traffic(ctx, &over) })
	all.Go(func() error {
		defer over.Store(true)
		return work(ctx)
	})
	return all.Wait()
}

func (l load) run(ctx context.Context, over *atomic.Bool) error {
	all, ctx := errgroup.WithContext(ctx)
	begin := time.Now()
	for connection := range l.connections {
		all.Go(func() error { return l.drive(ctx, connection, begin, over) })
	}
	return all.Wait()
}

func (l load) drive(ctx context.Context, connection int, begin time.Time, over *atomic.Bool) error {
	send, err := l.dial(ctx, connection)
	if err != nil {
		return err
	}
	var random rand.ChaCha8
	batch := make([]message, l.batch)
	groups, quota := l.share(l.groups.count, connection), l.share(l.total, connection)
	for sent := 0; l.total == 0 || sent < quota; sent += len(batch) {
		if l.total > 0 {
			batch = batch[:min(len(batch), quota-sent)]
		}
		for i := range batch {
			l.ledger.next(&batch[i], &random, l.groups.first+connection+(sent+i)%groups*l.connections)
		}
		if l.interval > 0 {
			at, err := awaitTurn(ctx, begin.Add(time.Duration(sent*l.connections+connection)*l.interval))
			if err != nil {
				return err
			}
			l.ledger.stopwatch.start(batch[0].ID, at)
		}
		if err := send(batch); err != nil {
			return err
		}
		l.ledger.acknowledged.Add(int64(len(batch)))
		if over.Load() {
			break
		}
	}
	return nil
}

// share is a connection's part of n things that are dealt out in turn.
func (l load) share(n, connection int) int {
	return (n + l.connections - 1 - connection) / l.connections
}

// awaitTurn returns the time from which a message is timed. One that a slow answer has held up counts from when it was due.
func awaitTurn(ctx context.Context, due time.Time) (time.Time, error) {
	if time.Now().After(due) {
		return due, nil
	}
	err := sleep(ctx, time.Until(due))
	return time.Now(), err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
