package main

import (
	"context"
	"fmt"
	"time"
)

const (
	chained, singleIntakeRate = "two nodes", "intake on one node"
	inward, outward           = "edge to inside", "inside to edge"
)

var chainDrain = scenario{
	name: "chain-drain", about: "A backlog of 200,000 from node to node to a mailbox",
	setUp:      among(contender{chained, drainChain}, contender{singleIntakeRate, intake(startRelay, fullLoad, 1)}),
	targets:    []target{ratio(rate, chained, singleIntakeRate).atLeast(2)},
	mostRounds: 3,
}

var idleLink = scenario{
	name: "idle-link", about: "From POST to a mailbox's reader over an idle link; only the inside dials",
	setUp:      among(contender{inward, crossIdleLink(false)}, contender{outward, crossIdleLink(true)}),
	targets:    []target{figure(medianTime, inward).atMost(20), figure(medianTime, outward).atMost(20)},
	mostRounds: 3,
}

// startChain starts a node that forwards to one with a mailbox. Only one of them knows the other's address.
func (t *trial) startChain(ctx context.Context, firstDials bool) (first, last *node, err error) {
	start := func(name, peer, routes string, dial *node) (*node, error) {
		url := ""
		if dial != nil {
			url = fmt.Sprintf(", url: %q", dial.URL)
		}
		return t.startNode(ctx, name, routes+fmt.Sprintf(
			"peers:\n  %s: {token: token-of-the-benchmark-link, may_send_as: [%s], may_send_to: [%s]%s}\n", peer, senderName, recipient, url))
	}
	if firstDials {
		if last, err = start("last", "first", toMailbox, nil); err != nil {
			return nil, nil, err
		}
	}
	if first, err = start("first", "last", route("peer: last"), last); err == nil && !firstDials {
		last, err = start("last", "first", toMailbox, first)
	}
	return first, last, err
}

func drainChain(ctx context.Context, t *trial) (taken figures, err error) {
	first, last, err := t.startChain(ctx, true)
	if err != nil {
		return nil, err
	}
	l, count := newLedger(t.seed, usualGroups), scaled(t.settings, 200_000)
	if err := first.dam(ctx, "peer/last", l, count); err != nil {
		return nil, err
	}
	t.finally(func(ctx context.Context) error { return last.drain(ctx, l) })
	err = last.reading(ctx, l, func(ctx context.Context) (err error) {
		taken, err = t.release(ctx, "peer/last", l, count, first, last)
		return err
	})
	return taken, err
}

func crossIdleLink(firstDials bool) measurement {
	return func(ctx context.Context, t *trial) (taken figures, err error) {
		first, last, err := t.startChain(ctx, firstDials)
		if err != nil {
			return nil, err
		}
		l := newLedger(t.seed, usualGroups)
		trickle := singles(l, postSingles(first.address, ""), 1)
		trickle.interval = 50 * time.Millisecond
		err = last.reading(ctx, l, func(ctx context.Context) (err error) {
			taken, err = t.latency(ctx, trickle, first, last)
			return err
		})
		delete(taken, p99Time) // of too few messages
		return taken, err
	}
}
