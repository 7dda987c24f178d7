package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/relay/relay/internal/testkit"
)

// A trial owns the files, processes and background work of a scenario, or of one contender's turn in it.
type trial struct {
	settings
	// label names the trial's profiles.
	label string
	// seed is the same for all contenders of a round, so they get the same messages.
	seed uint64
	// abort ends the trial's context, and makes its cause the trial's error.
	abort    context.CancelCauseFunc
	checks   []func(context.Context) error
	cleanups []func()
}

// try calls work in a new trial, whose directory is empty.
func (s settings) try(ctx context.Context, label string, seed uint64, work func(context.Context, *trial) error) (err error) {
	t := &trial{settings: s, label: label, seed: seed}
	if t.dir, err = os.MkdirTemp(s.dir, "trial-"); err != nil {
		return err
	}
	defer os.RemoveAll(t.dir)
	ctx, t.abort = context.WithCancelCause(ctx)
	defer func() {
		t.abort(nil)
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()
	err = work(ctx, t)
	for _, check := range t.checks {
		if err == nil {
			err = check(ctx)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// finally adds a check that must pass before the trial's figures count.
func (t *trial) finally(check func(context.Context) error) { t.checks = append(t.checks, check) }

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

// background runs work until the trial ends or stop is called. An error before that fails the trial.
func (t *trial) background(ctx context.Context, work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := work(ctx); err != nil && ctx.Err() == nil {
			t.abort(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.cleanup(stop)
	return stop
}

// start runs a program, and waits until it prints ready.
func (t *trial) start(ctx context.Context, cmd *exec.Cmd, ready string) (*testkit.Process, error) {
	process, err := testkit.StartProcess(cmd, filepath.Join(t.dir, filepath.Base(cmd.Path)+".log"))
	if err != nil {
		return nil, err
	}
	t.cleanup(process.Kill)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err = process.AwaitOutput(ctx, ready)
	return process, err
}

// build compiles a Go program once a run, in the way that Relay is compiled.
func (t *trial) build(ctx context.Context, name, pkg string) (string, error) {
	binary := filepath.Join(t.programs, name)
	if _, err := os.Stat(binary); !errors.Is(err, os.ErrNotExist) {
		return binary, err
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-o", binary, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := testkit.Run(cmd); err != nil {
		return "", fmt.Errorf("build %s: %w", name, err)
	}
	return binary, nil
}

// A gauge reads a number that grows.
type gauge func() (float64, error)

func (l *ledger) acknowledgements() (float64, error) { return float64(l.acknowledged.Load()), nil }

// rates runs a load, and returns by how much each gauge grew a second once it was warm. Node is the one to profile, if any.
func (t *trial) rates(ctx context.Context, l load, n *node, gauges ...gauge) (rates []float64, err error) {
	err = l.during(ctx, func(ctx context.Context) error {
		if err := sleep(ctx, t.warmUp); err != nil {
			return err
		}
		return t.profiled(ctx, func() (err error) {
			rates, err = growth(ctx, t.duration, gauges...)
			return err
		}, n)
	})
	return rates, err
}

// growth returns by how much each gauge grows a second, over the time d from now.
func growth(ctx context.Context, d time.Duration, gauges ...gauge) ([]float64, error) {
	begin := time.Now()
	before, err := readGauges(gauges)
	if err != nil {
		return nil, err
	}
	if err := sleep(ctx, d); err != nil {
		return nil, err
	}
	seconds := time.Since(begin).Seconds()
	rates, err := readGauges(gauges)
	for i := range rates {
		rates[i] = (rates[i] - before[i]) / seconds
	}
	return rates, err
}

func readGauges(gauges []gauge) (values []float64, err error) {
	values = make([]float64, len(gauges))
	for i, read := range gauges {
		if values[i], err = read(); err != nil {
			return nil, err
		}
	}
	return values, nil
}
