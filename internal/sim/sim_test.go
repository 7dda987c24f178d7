package sim

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed")
	seedCount = flag.Uint64("sim.seeds", 12, "how many seeds to run")
	repeats   = flag.Uint64("sim.repeat", 1, "how often to run each")
	workers   = flag.Int("sim.workers", 1, "how many to run at once")
	failures  = flag.Int64("sim.failures", 1, "stop after so many failed runs")
	verbose   = flag.Bool("sim.verbose", false, "add the nodes' logs and each message's way to a failed run's story")
)

const (
	// seedsToCover are enough for every fault to strike at every boundary.
	seedsToCover = 5000
	// hangSeconds are real. A run stands still if a goroutine waits for a mutex whose holder waits for simulated time.
	hangSeconds = 600
)

func TestMain(m *testing.M) {
	// A run's heap is small and short-lived, so without ballast a tenth of the time would go into collecting it.
	// A higher GOGC would feed on itself: pools keep the closed nodes of one cycle alive through the next.
	ballast := make([]byte, 128<<20)
	m.Run()
	runtime.KeepAlive(ballast)
}

func TestPromiseHoldsUnderFaults(t *testing.T) {
	sum := runSeeds(t, *seedCount, "make sim FIRST=%d SEEDS=1 SIMFLAGS='-sim.repeat 100 -sim.verbose'", topologies...)
	if never := sum.missing(); sum.seeds >= seedsToCover && len(never) > 0 {
		t.Errorf("these faults never struck: %v", never)
	}
	if sum.seeds >= seedsToCover && (sum.badSenders == 0 || sum.abandoned == 0) {
		t.Errorf("%d bad senders, and %d leases that were left to run out", sum.badSenders, sum.abandoned)
	}
	if sum.seeds >= seedsToCover && sum.waitedForRoom == 0 {
		t.Error("no flow waited for room at a peer")
	}
}

// runSeeds fails the test for each seed that breaks the promise. replay is the command for one, with a verb for its number.
func runSeeds(t *testing.T, count uint64, replay string, topologies ...topology) *tally {
	var (
		mu     sync.Mutex
		sum    tally
		failed atomic.Int64
		runs   errgroup.Group
	)
	runs.SetLimit(*workers)
	for i := uint64(0); i < count**repeats && failed.Load() < *failures; i++ {
		runs.Go(func() error {
			seed, story := *firstSeed + i / *repeats, &story{verbose: *verbose}
			var o outcome
			inBubble(t, fmt.Sprint("seed ", seed), story, func() { o = simulate(seed, story, topologies...) })
			if err := o.err(); err != nil {
				failed.Add(1)
				t.Errorf("seed %d: %v\n%v\nstill held: %q\n%s\nReplay it with: %s",
					seed, o.verdict, err, o.verdict.Stuck, story, fmt.Sprintf(replay, seed))
			} else if o.verdict.Acknowledged < 100 || len(o.struck) < minFaults {
				t.Errorf("seed %d had only %d messages and %d faults", seed, o.verdict.Acknowledged, len(o.struck))
			}
			mu.Lock()
			defer mu.Unlock()
			if sum.add(o); sum.seeds%1000 == 0 {
				t.Logf("%d seeds so far", sum.seeds)
			}
			return nil
		})
	}
	_ = runs.Wait() // each has reported for itself
	t.Log("\n", &sum)
	return &sum
}

// inBubble runs f in simulated time.
func inBubble(t *testing.T, name string, story *story, f func()) {
	done := make(chan struct{})
	defer close(done)
	go watch(done, name, story)
	defer func() {
		// Pebble cannot always be closed after a disk has failed. Only then may goroutines stay behind.
		if cause := recover(); cause != nil {
			if !strings.Contains(fmt.Sprint(cause), "blocked goroutines remain") || !story.diskFailed.Load() {
				panic(fmt.Sprintf("%s: %v\n%s", name, cause, story))
			}
		}
	}()
	synctest.Test(t, func(*testing.T) { f() })
}

// watch ends the process if a run hangs. It counts ticks, so that a time in which the process is suspended is only one.
func watch(done <-chan struct{}, name string, story *story) {
	for range hangSeconds {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
		}
	}
	_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2)
	panic(fmt.Sprintf("%s hangs\n%s", name, story))
}
