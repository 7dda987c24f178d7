package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"
)

var scenarios = []scenario{
	{
		name: "intake-64", about: "one message a request, over 64 connections", unit: "messages/s",
		contenders: []contender{{"Relay", intake(startRelay, 64)}, {"file log", intake(startFileLog, 64)}},
	},
	{
		name: "intake-1", about: "one message a request, over one connection", unit: "messages/s",
		contenders: []contender{{"Relay", intake(startRelay, 1)}, {"file log", intake(startFileLog, 1)}},
	},
}

// A scenario is one figure, taken of several contenders. The first is compared with each of the others.
type scenario struct {
	name, about, unit string
	contenders        []contender
}

type contender struct {
	name    string
	measure measurement
}

// A measurement takes the figure once. It starts and ends its own processes, so
// that no contender's background work falls into another's round.
type measurement func(context.Context, round) (float64, error)

type settings struct {
	dir              string
	rounds           int
	warmUp, duration time.Duration
}

type round struct {
	// dir is empty, and is deleted afterwards.
	dir string
	// seed is the same for all contenders, so they get the same messages.
	seed             uint64
	warmUp, duration time.Duration
}

// run returns the figures by contender, then by round.
func (sc scenario) run(ctx context.Context, s settings, progress io.Writer) ([][]float64, error) {
	figures := make([][]float64, len(sc.contenders))
	for number := range s.rounds {
		for turn := range sc.contenders {
			i := (number + turn) % len(sc.contenders) // each goes first in turn
			c := sc.contenders[i]
			figure, err := c.take(ctx, s, uint64(number))
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", sc.name, c.name, err)
			}
			figures[i] = append(figures[i], figure)
			fmt.Fprintf(progress, "%s, round %d, %s: %s %s\n", sc.name, number+1, c.name, formatFigure(figure), sc.unit)
		}
	}
	return figures, nil
}

func (c contender) take(ctx context.Context, s settings, seed uint64) (float64, error) {
	dir, err := os.MkdirTemp(s.dir, "round-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	return c.measure(ctx, round{dir: dir, seed: seed, warmUp: s.warmUp, duration: s.duration})
}
