package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/testkit"
)

// schedule deals the faults from shuffled decks, so that any run of a deck's length has every one.
func (r *run) schedule(random *rand.Rand) []fault {
	var faults []fault
	for len(faults) < r.faults {
		deck := deck(r.chain, random)
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		faults = append(faults, deck...)
	}
	return faults[:r.faults]
}

// strikeAll lets one fault strike in each round. It heals while the next strike, unless they need the same thing.
func (r *run) strikeAll(ctx context.Context) error {
	random := rand.New(rand.NewPCG(r.seed, 1))
	healing, healingCtx := errgroup.WithContext(ctx)
	healed := map[string]chan struct{}{}
	healing.Go(func() error {
		for round, f := range r.schedule(random) {
			if previous := healed[f.needs]; previous != nil {
				<-previous
			}
			if err := r.reach(healingCtx, round, random.Float64()); err != nil {
				return err
			}
			done := make(chan struct{})
			healed[f.needs] = done
			healing.Go(func() error {
				defer close(done)
				return r.inflict(healingCtx, round, f)
			})
		}
		return nil
	})
	if err := healing.Wait(); err != nil {
		return err
	}
	r.round.Store(int64(r.faults))
	return nil
}

// reach lets the senders into a round, and waits until they have done that part of its first half.
func (r *run) reach(ctx context.Context, round int, part float64) error {
	err := testkit.Await(ctx, func() bool {
		_, received := r.progress()
		return received >= len(r.flows)*r.before(round-lag)
	})
	if err != nil {
		return err
	}
	r.round.Store(int64(round))
	from, to := len(r.flows)*r.before(round), len(r.flows)*r.before(round+1)
	return testkit.Await(ctx, func() bool {
		acknowledged, _ := r.progress()
		return acknowledged > from+int(part*float64(to-from)/2)
	})
}

func (r *run) inflict(ctx context.Context, round int, f fault) error {
	if err := f.strike(ctx); err != nil {
		return fmt.Errorf("%s (%s): %w", f.kind, f.target, err)
	}
	r.mu.Lock()
	r.struck[f.kind]++
	r.mu.Unlock()
	acknowledged, received := r.progress()
	fmt.Printf("%4.0f s  fault %3d  %-14s  %-12s for %4.1f s  %8d acknowledged, %6d on their way\n",
		time.Since(r.started).Seconds(), round+1, f.kind, f.target, f.lasts.Seconds(), acknowledged, max(0, acknowledged-received))
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(f.lasts):
		return f.heal(ctx)
	}
}
