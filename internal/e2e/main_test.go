//go:build real

// Package e2e tests the relay command as it is shipped: real processes and real
// Kafka, seen only through their ports.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/workload"
)

// The volume of a run. Faults strike at points of progress, so every volume has them all.
var (
	messages         = 10_000
	groups           = 50
	largePayloadSize = int64(20 << 20)
)

// pullSize grows with the volume, so that no single pull takes the whole backlog that a fault is to meet.
func pullSize() int { return messages / 200 }

var full = flag.Bool("e2e.full", false, "run at ten times the volume, as make soak does")

const (
	partitions = 12

	// patience bounds a test that has stopped making progress. It is no measure of speed.
	patience = 6 * time.Minute
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *full {
		messages, groups, largePayloadSize = 100_000, 200, 200<<20
	}
	defer nodeproc.RemoveBinary()
	kafkatest.Main(m)
}

// A run is a history, and the goroutines that write it. The first to fail ends ctx for all.
type run struct {
	t       *testing.T
	ctx     context.Context
	abort   context.CancelCauseFunc
	plan    workload.Plan
	history *workload.History
}

func newRun(t *testing.T) *run {
	r := &run{t: t, plan: workload.Plan{Seed: 1, Groups: groups, MaxFill: 1024}, history: new(workload.History)}
	r.ctx, r.abort = context.WithCancelCause(t.Context())
	go r.abortOnStall()
	return r
}

func (r *run) abortOnStall() {
	progress := func() int {
		acknowledged, received := r.history.Progress()
		return acknowledged + received
	}
	for r.ctx.Err() == nil {
		before := progress()
		ctx, cancel := context.WithTimeout(r.ctx, patience)
		if testkit.Await(ctx, func() bool { return progress() > before }) != nil {
			r.abort(fmt.Errorf("nothing was acknowledged or received for %v", patience))
		}
		cancel()
	}
}

// background starts work, and returns a function that waits for it to succeed.
func (r *run) background(work func() error) (wait func()) {
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		if err = work(); err != nil {
			r.abort(err)
		}
	}()
	r.t.Cleanup(func() { <-done })
	return func() {
		r.t.Helper()
		<-done
		r.must(err)
	}
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		verdict := r.history.Verdict()
		r.t.Fatalf("%v\nso far, with what is on its way counted as lost: %v\n%v", err, verdict, verdict.Err())
	}
}

func (r *run) acknowledged() int {
	acknowledged, _ := r.history.Progress()
	return acknowledged
}

func (r *run) awaitReceived(count int) {
	r.t.Helper()
	r.must(testkit.Await(r.ctx, func() bool {
		_, received := r.history.Progress()
		return received >= count
	}))
}

// judge fails the test unless count messages came once, in order and unchanged, and nothing else did.
func (r *run) judge(count int) {
	r.t.Helper()
	verdict := r.history.Verdict()
	r.t.Log(verdict)
	if err := verdict.Err(); err != nil {
		r.t.Error(err)
	}
	if verdict.Acknowledged != count || verdict.Received != count {
		r.t.Errorf("want %d acknowledged and received", count)
	}
}
