package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"
)

var scenarios = []scenario{
	intake64, intake1, intakeBatches,
	kafkaSustained, kafkaLatency1, kafkaLatency3, kafkaCluster,
	chainDrain, idleLink,
	heldGroup, parkedMessages, openGroups, largePayload,
	otherSubscriptions, fanOut,
	as4Intake, as4LargePayload,
	largeBacklog, idleRoutes, soak,
}

// A scenario has contenders take turns at one task.
type scenario struct {
	name, about string
	setUp       setUp
	targets     []target
	// mostRounds, if set, caps the rounds of a scenario that is slow or steady.
	mostRounds int
	// onRequest keeps it out of a run that names no scenarios.
	onRequest bool
}

// A setUp starts what outlasts the rounds, and returns the contenders.
type setUp func(context.Context, *trial) ([]contender, error)

// among is the set-up of contenders that start afresh in each turn.
func among(contenders ...contender) setUp {
	return func(context.Context, *trial) ([]contender, error) { return contenders, nil }
}

type contender struct {
	name    string
	measure measurement
}

// A measurement is one turn. It leaves nothing working, so that no contender pays for another's background work.
type measurement func(context.Context, *trial) (figures, error)

type figures map[metric]float64

// A metric names a figure and its unit.
type metric string

const (
	rate       metric = "messages/s"
	cost       metric = "CPU µs a message"
	written    metric = "bytes written a message"
	medianTime metric = "median, ms"
	p99Time    metric = "p99, ms"
	memory     metric = "peak MiB"
)

type settings struct {
	// dir takes the stores, programs what is built, and profiles, if set, the profiles.
	dir, programs, profiles string
	rounds                  int
	warmUp, duration        time.Duration
	// scale multiplies the sizes and times that scenarios set for themselves.
	scale float64
	// skip, if set, matches the contenders to leave out.
	skip     *regexp.Regexp
	progress io.Writer
}

func (s settings) skips(contender string) bool { return s.skip != nil && s.skip.MatchString(contender) }

func scaled[N int | int64 | time.Duration](s settings, full N) N {
	return max(1, N(float64(full)*s.scale))
}

// run gives no figures unless every check has passed.
func (sc scenario) run(ctx context.Context, s settings) (result, error) {
	var r result
	rounds := s.rounds
	if sc.mostRounds > 0 {
		rounds = min(rounds, sc.mostRounds)
	}
	err := s.try(ctx, sc.name, 0, func(ctx context.Context, t *trial) error {
		contenders, err := sc.setUp(ctx, t)
		if err != nil {
			return err
		}
		contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return s.skips(c.name) })
		for round := range rounds {
			for turn := range contenders {
				c := contenders[(round+turn)%len(contenders)] // each goes first in turn
				label := fmt.Sprintf("%s, %s, %d", sc.name, c.name, round+1)
				taken, err := c.take(ctx, s, label, uint64(round))
				if err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				r.add(c.name, taken)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sc.name, err)
	}
	return r, nil
}

func (c contender) take(ctx context.Context, s settings, label string, seed uint64) (taken figures, err error) {
	err = s.try(ctx, label, seed, func(ctx context.Context, t *trial) (err error) {
		taken, err = c.measure(ctx, t)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, m := range slices.Sorted(maps.Keys(taken)) {
		label += fmt.Sprintf("; %s: %s", m, formatFigure(taken[m]))
	}
	fmt.Fprintln(s.progress, label)
	// A quotient of nothing has no value.
	maps.DeleteFunc(taken, func(_ metric, value float64) bool { return math.IsNaN(value) || math.IsInf(value, 0) })
	return taken, nil
}
