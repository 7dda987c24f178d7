package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/internal/wake"
	"github.com/relay/relay/relay"
)

// A flow is one sender's messages to one recipient, over a path of nodes.
type flow struct {
	world             *world
	sender, recipient string
	path              []*machine
	in                wayIn
	out               wayOut

	plan   workload.Plan
	random *rand.Rand
	// refusalRate is the share of messages that the recipient turns down.
	refusalRate float64
	// abandons has a mailbox's readers let the lease run out instead, and badSender may share a webhook.
	abandons  bool
	abandoned atomic.Int64
	badSender *badSender
	// sizes makes the messages with these numbers large.
	sizes   map[int]int
	history workload.History
	// lostDisk says that a node on the path was wiped or restored.
	lostDisk atomic.Bool

	mu       sync.Mutex
	sent     []workload.Message
	refusals map[string]refusal
	skipped  []string
}

// A wayIn is how a sender reaches the first node.
type wayIn interface {
	fmt.Stringer
	configure(*flow)
	// numbers reports whether it carries sequence numbers.
	numbers() bool
	// send returns nil once the message is acknowledged.
	send(context.Context, workload.Message) error
}

// A wayOut is how the last node reaches a recipient.
type wayOut interface {
	fmt.Stringer
	configure(*flow, *relay.Route)
	// receive starts the recipient, which records what it sees in the flow's history.
	receive(*flow)
}

// A refusal says for how long a recipient turns a message down.
type refusal int

const (
	accepted refusal = iota
	refusedUntilRetried
	refusedForGood
)

// The groups of a flow, by the remainder of a message's number.
const (
	ungrouped = iota
	numbered
	groups = 4
)

func (w *world) addFlow(path []*machine, in wayIn, out wayOut) *flow {
	number := uint64(len(w.flows))
	f := &flow{
		world: w, sender: fmt.Sprint("sender", number), recipient: fmt.Sprint("recipient", number), path: path, in: in, out: out,
		plan:   workload.Plan{Seed: w.seed*10 + number, Groups: groups, MaxFill: 200},
		random: stream(w.seed, firstFlowStream+number), refusals: map[string]refusal{}, sizes: map[int]int{},
	}
	w.flows = append(w.flows, f)
	f.first().config.Parties[f.sender] = relay.Party{Tokens: []relay.Secret{token(f.sender)}, MaySendTo: []string{f.recipient}}
	var names []string
	for i, m := range path {
		route := relay.Route{To: f.recipient}
		if names = append(names, m.name()); m == f.last() {
			out.configure(f, &route)
		} else {
			route.Peer = path[i+1].name()
		}
		m.config.Routes = append(m.config.Routes, route)
	}
	in.configure(f)
	w.story.tell("%s sends by %s through %s to the %s of %s", f.sender, in, names, out, f.recipient)
	return f
}

// vary gives some flows refusals, payloads that lie in blob files, and ones that need fragments or a file.
func (f *flow) vary(random *rand.Rand) {
	f.refusalRate, f.plan.MaxFill = oneOf(random, 0, 0.06), oneOf(random, 200, 200, 1500)
	_, posted := f.in.(*overHTTP)
	if _, produced := f.out.(toTopic); posted && !produced && random.IntN(8) == 0 {
		f.sizes[random.IntN(roundMessages)] = oneOf(random, 150<<10, 1100<<10)
	}
}

func (f *flow) first() *machine { return f.path[0] }
func (f *flow) last() *machine  { return f.path[len(f.path)-1] }

func (f *flow) next() workload.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	number := len(f.sent)
	m := f.plan.Message(number)
	switch {
	case number%groups == ungrouped:
		m.Group = ""
	case number%groups == numbered && f.in.numbers():
		m.Sequence = uint64(number/groups + 1)
	}
	m.Payload = append(m.Payload, bytes.Repeat(m.Payload, f.sizes[number]/len(m.Payload))...)
	if f.random.Float64() < f.refusalRate {
		f.refusals[m.ID] = oneOf(f.random, refusedUntilRetried, refusedForGood)
	}
	f.sent = append(f.sent, m)
	f.history.Sent(m)
	return m
}

// send returns once count more messages are acknowledged. Only those of an unnumbered group wait for each other.
func (f *flow) send(ctx context.Context, count int) {
	var senders sync.WaitGroup
	defer senders.Wait()
	previous := map[string]chan struct{}{}
	for range count {
		m, done := f.next(), make(chan struct{})
		// Coarse times make messages share syncs and batches.
		pause, turn := time.Duration(f.random.IntN(8))*250*time.Millisecond, previous[m.Group]
		if m.Group != "" && m.Sequence == 0 {
			previous[m.Group] = done
		}
		senders.Go(func() {
			defer close(done)
			if wake.Sleep(ctx, pause, nil); turn != nil {
				<-turn
			}
			if err := f.in.send(ctx, m); err != nil {
				f.world.problem("%s was not acknowledged: %w", m.ID, err)
				return
			}
			f.world.story.detail("%s is acknowledged", m.ID)
			f.history.Acknowledged(m.ID)
		})
	}
}

func (f *flow) messages() []workload.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.sent)
}

// refuses is the recipient's decision on a message, which it records.
func (f *flow) refuses(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusals[id] != accepted {
		f.history.Refused(id)
	}
	return f.refusals[id] != accepted
}

// relent has the recipient accept a message from now on, and reports false if it never will.
func (f *flow) relent(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusals[id] != refusedForGood {
		f.refusals[id] = accepted
	}
	return f.refusals[id] == accepted
}

// failedOnce reports whether a message was meant to fail, or has been a dead letter.
func (f *flow) failedOnce(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, was := f.refusals[id]
	return was
}

// skip records that an operator has given up on messages. One that is sent again then fails for its number.
func (f *flow) skip(ids []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.skipped = append(f.skipped, ids...)
	for _, id := range ids {
		f.history.Excuse(id, workload.MayStayFailed)
	}
}

func (f *flow) wasSkipped(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.skipped, id)
}

// askAfterAll has the sender ask the first node what became of each message.
func (f *flow) askAfterAll() {
	node := f.first().node()
	for _, m := range f.messages() {
		var status struct{ State string }
		if node != nil {
			ask(node.Handler(), token(f.sender), http.MethodGet, "/v1/messages/"+m.ID, nil, &status)
		}
		f.history.Told(m.ID, cmp.Or(status.State, unknown))
	}
}
