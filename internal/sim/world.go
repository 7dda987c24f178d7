// Package sim runs real nodes on simulated disks, network, Kafka and time, strikes them with faults,
// and has package workload judge what senders and recipients saw.
//
// A seed fixes the topology, the messages and the faults. It does not fix the order in which Go runs
// goroutines, so a rare failure may need its seed repeated.
package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/internal/wake"
)

const (
	// A run goes on in rounds until it has had minRounds, and minFaults have struck.
	minRounds, maxRounds = 3, 20
	minFaults            = 3
	roundMessages        = 36
	// patience is the simulated time that a round's sending may take, and the draining after the last fault.
	patience = 10 * time.Minute
	// afterglow is how long recipients go on listening for a message that comes twice.
	afterglow = 2 * leaseTime
)

// A world is one run. It lives in one synctest bubble.
type world struct {
	seed     uint64
	story    *story
	network  network
	kafka    *broker     // nil if no node uses Kafka
	cluster  *membership // nil if the nodes are on their own
	machines []*machine
	flows    []*flow
	schedule schedule
	// calmed is set once the last message has been sent.
	calmed atomic.Bool
	// waitedForRoom is set once an operator has seen a flow wait for room at a peer.
	waitedForRoom atomic.Bool

	// ctx ends with the run, and tasks are those that end with it.
	ctx   context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.Mutex
	problems []error
}

// An outcome is what a run found.
type outcome struct {
	verdict workload.Verdict
	struck  []strike
	// problems are what went wrong besides the checker's breaches, such as a node that would not start.
	problems []error
	// moved counts the recipients that a cluster has moved.
	moved int64
	// badSenders counts the webhooks that had one, and abandoned the leases that ran out for a message in them.
	badSenders, abandoned int64
	waitedForRoom         bool
}

func (o outcome) err() error { return errors.Join(o.verdict.Err(), errors.Join(o.problems...)) }

// Each part of a run draws from a stream of its own, so that timing in one cannot change another.
const (
	topologyStream = iota
	scheduleStream
	firstFlowStream
	// quotaStream is beyond those of the flows.
	quotaStream = 100
)

func stream(seed, number uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, number)) }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newWorld(seed uint64, story *story) *world {
	w := &world{seed: seed, story: story}
	w.ctx, w.end = context.WithCancel(context.Background())
	w.network.world = w
	w.schedule.world, w.schedule.random = w, stream(seed, scheduleStream)
	return w
}

// simulate runs one seed on one of some topologies. It must be called in a bubble.
func simulate(seed uint64, story *story, topologies ...topology) outcome {
	w, random := newWorld(seed, story), stream(seed, topologyStream)
	oneOf(random, topologies...)(w, random)
	defer w.stop()
	w.start()
	for round := 0; round < minRounds || len(w.schedule.strikes()) < minFaults; round++ {
		if round == maxRounds {
			w.problem("only %d faults struck in %d rounds", len(w.schedule.strikes()), round)
		}
		if len(w.problemsSoFar()) > 0 {
			break
		}
		if round >= minRounds {
			w.sleep(5 * time.Second) // a node that is down or full reaches few boundaries
		}
		w.schedule.armRound()
		w.sendRound()
	}
	w.calmed.Store(true)
	w.schedule.calm()
	for _, f := range w.flows {
		if f.badSender != nil {
			f.badSender.checkAndForgive()
		}
	}
	w.drain()
	o := outcome{verdict: w.verdict(), struck: w.schedule.strikes(), problems: w.problemsSoFar(), waitedForRoom: w.waitedForRoom.Load()}
	for _, f := range w.flows {
		o.abandoned += f.abandoned.Load()
		if f.badSender != nil {
			o.badSenders++
		}
	}
	if w.cluster != nil {
		o.moved = w.cluster.moved.Load()
	}
	return o
}

func (w *world) start() {
	for _, f := range w.flows {
		f.out.receive(f)
	}
	for _, m := range w.machines {
		w.tasks.Go(m.run)
		w.tasks.Go(m.operate)
	}
}

func (w *world) stop() {
	w.end()
	w.tasks.Wait()
	if w.kafka != nil {
		w.kafka.close()
	}
	time.Sleep(time.Minute) // lets the clients' last timers run out
}

func (w *world) sendRound() {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	var senders sync.WaitGroup
	for _, f := range w.flows {
		senders.Go(func() { f.send(ctx, (roundMessages+len(w.flows)-1)/len(w.flows)) })
		if f.badSender != nil {
			senders.Go(func() { f.badSender.post(ctx, badName, badMessages) })
		}
	}
	senders.Wait()
}

// drain waits until the promise is kept, or patience is at an end.
func (w *world) drain() {
	deadline := time.Now().Add(patience)
	for pause := time.Second; time.Now().Before(deadline); pause += pause / 2 {
		w.sleep(pause)
		if len(w.backlog()) > 0 || w.verdict().Err() != nil {
			continue
		}
		// An idle link can notice an earlier fault only now, and its operator needs time for that too.
		w.sleep(afterglow)
		if len(w.backlog()) == 0 {
			return
		}
	}
}

func (w *world) backlog() (items []string) {
	for _, m := range w.machines {
		items = append(items, m.backlog()...)
	}
	if w.cluster != nil {
		items = append(items, w.cluster.backlog()...)
	}
	return items
}

func (w *world) verdict() (sum workload.Verdict) {
	w.flows[0].history.Backlog(w.backlog())
	for _, f := range w.flows {
		f.askAfterAll()
		sum.Add(f.history.Verdict())
	}
	return sum
}

// sleep reports whether the run is still on.
func (w *world) sleep(d time.Duration) bool { return wake.Sleep(w.ctx, d, nil) }

// problem fails the run, unless that is over.
func (w *world) problem(format string, args ...any) {
	if w.ctx.Err() != nil {
		return
	}
	err := fmt.Errorf(format, args...)
	w.story.tell("PROBLEM: %v", err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.problems = append(w.problems, err)
}

func (w *world) problemsSoFar() []error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.problems)
}
