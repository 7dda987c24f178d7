package main

import (
	"context"
	"time"
)

const (
	large, small        = "5,000,000", "500,000"
	recovery     metric = "s from a kill to ready"
	// noQuota lifts the sender's default quota of 4 GiB.
	noQuota = "defaults: {quota: 0}\n"
)

var largeBacklog = scenario{
	name: "backlog", about: "Intake on 64 connections, on top of a backlog",
	setUp: func(ctx context.Context, t *trial) ([]contender, error) {
		onLarge, err := onBacklog(ctx, t, scaled(t.settings, 5_000_000), true)
		if err != nil {
			return nil, err
		}
		onSmall, err := onBacklog(ctx, t, scaled(t.settings, 500_000), false)
		return []contender{{large, onLarge}, {small, onSmall}}, err
	},
	targets: []target{
		figure(recovery, large).atMost(3), ratio(rate, large, small).atLeast(0.8), ratio(memory, large, small).atMost(1.2),
		figure(overviewTime, large).atMost(200), figure(lookUpTime, large).atMost(200), figure(rateWhileSearching, large), figure(rateLeftBySearch, large).atLeast(0.5),
	},
	mostRounds: 3,
}

// onBacklog fills a node. Each turn ends with a kill, so the final check also shows that none lost anything.
func onBacklog(ctx context.Context, t *trial, size int, operated bool) (measurement, error) {
	n, l, err := t.startLasting(ctx, toMailbox+noQuota, usualGroups)
	if err != nil {
		return nil, err
	}
	if err := n.awake(func() error { return n.fill(ctx, l, usualSpan, size, false) }); err != nil {
		return nil, err
	}
	highest := 0.0 // over all of the node's runs, the filling included
	return func(ctx context.Context, t *trial) (taken figures, err error) {
		err = n.awake(func() error {
			rates, err := t.rates(ctx, singles(l, postSingles(n.address, ""), fullLoad), n, l.acknowledgements)
			if err != nil {
				return err
			}
			peak, err := peakMebibytes(n.Process)
			if err != nil {
				return err
			}
			highest = max(highest, peak)
			taken = figures{rate: rates[0], memory: highest}
			if operated {
				if err := t.operate(ctx, n, l, taken); err != nil {
					return err
				}
			}
			killed := time.Now()
			err = n.Crash(ctx)
			taken[recovery] = time.Since(killed).Seconds()
			return err
		})
		return taken, err
	}, nil
}
