package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/relay/relay/internal/testkit"
)

// A trial owns the files and processes of a scenario, or of one contender's turn in it.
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
	for _, check := range slices.Backward(t.checks) {
		if err == nil {
			err = check(ctx)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// finally adds a check that must pass before the trial's figures count. The last one added runs first.
func (t *trial) finally(check func(context.Context) error) { t.checks = append(t.checks, check) }

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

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
