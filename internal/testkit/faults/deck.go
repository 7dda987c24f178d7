package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/chain"
	"github.com/relay/relay/internal/testkit/faulty"
)

// A fault strikes a target, lasts a while, and heals.
type fault struct {
	kind, target string
	// needs names what no other fault may have meanwhile.
	needs string
	lasts time.Duration
	// strike returns nil only if it met something to break.
	strike, heal func(context.Context) error
}

// deck returns 20 faults. Only one broker is away at a time, so two stay in sync.
func deck(c *chain.Chain, random *rand.Rand) []fault {
	upTo := func(longest time.Duration) time.Duration { return time.Duration(random.Int64N(int64(longest))) }
	var faults []fault
	for _, node := range c.Nodes() {
		faults = append(faults, killNode(node, upTo(time.Second)), pauseNode(node, upTo(3*time.Second)))
	}
	for _, node := range []chain.Node{c.Hub, c.Inside} {
		faults = append(faults, killNode(node, upTo(time.Second)))
	}
	for range 2 {
		var singles []bundle
		for _, broker := range random.Perm(brokers) {
			singles = append(singles, bundle{c.KafkaLines[broker]})
		}
		faults = append(faults,
			killBroker(c, random.IntN(brokers), upTo(2*time.Second)),
			cut("Kafka cut", "one broker", "Kafka's lines", upTo(time.Second), singles...),
			cut("Kafka cut", "all brokers", "Kafka's lines", upTo(time.Second), c.KafkaLines))
	}
	return append(faults,
		// The longer pause outlasts the broker's session, so that it wakes to find itself replaced.
		pauseBroker(c, random.IntN(brokers), upTo(3*time.Second)),
		pauseBroker(c, random.IntN(brokers), 7*time.Second+upTo(time.Second)),
		cut("HTTP cut", "edge-hub", "the outer hop", upTo(time.Second), bundle{c.Outer.Line}),
		cut("HTTP cut", "inside-plant", "the inner hop", upTo(time.Second), bundle{c.Inner.Line}))
}

// ifAlive does not let a fault hide that a node had died by itself.
func ifAlive(node chain.Node, strike func()) func(context.Context) error {
	return func(context.Context) error {
		if !node.Running() {
			return fmt.Errorf("the node ended by itself; its output ends:\n%s", node.Tail())
		}
		strike()
		return nil
	}
}

func always(act func()) func(context.Context) error {
	return func(context.Context) error {
		act()
		return nil
	}
}

func killNode(node chain.Node, lasts time.Duration) fault {
	return fault{
		kind: "node SIGKILL", target: node.Name, needs: node.Name, lasts: lasts,
		strike: ifAlive(node, func() { node.Kill() }), heal: node.Restart,
	}
}

func pauseNode(node chain.Node, lasts time.Duration) fault {
	return fault{
		kind: "node SIGSTOP", target: node.Name, needs: node.Name, lasts: lasts,
		strike: ifAlive(node, func() { node.Pause() }), heal: always(func() { node.Resume() }),
	}
}

func killBroker(c *chain.Chain, broker int, lasts time.Duration) fault {
	return fault{
		kind: "broker SIGKILL", target: fmt.Sprint("broker ", broker), needs: "the brokers", lasts: lasts,
		strike: always(func() { c.Kafka.Kill(broker) }),
		heal:   func(ctx context.Context) error { return c.Kafka.Restart(ctx, broker) },
	}
}

func pauseBroker(c *chain.Chain, broker int, lasts time.Duration) fault {
	return fault{
		kind: "broker SIGSTOP", target: fmt.Sprint("broker ", broker), needs: "the brokers", lasts: lasts,
		strike: always(func() { c.Kafka.Pause(broker) }), heal: always(func() { c.Kafka.Resume(broker) }),
	}
}

// A bundle is lines that are cut together.
type bundle []*faulty.Line

func (b bundle) each(act func(*faulty.Line)) {
	for _, line := range b {
		act(line)
	}
}

// loseAnswer reports whether an answer came soon, and was lost.
func (b bundle) loseAnswer(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	b.each((*faulty.Line).Deafen)
	return testkit.Await(ctx, func() bool {
		return slices.ContainsFunc(b, func(line *faulty.Line) bool { return line.Swallowed() > 0 })
	}) == nil
}

// cut breaks a bundle's connections once it has lost an answer, which leaves a node in doubt.
// It tries the choices in turn, since a broker that leads no partition may have no client.
func cut(kind, target, needs string, lasts time.Duration, choices ...bundle) fault {
	var chosen bundle
	mend := func() { chosen.each((*faulty.Line).Mend) }
	strike := func(ctx context.Context) error {
		for i := 0; ctx.Err() == nil; i++ {
			chosen = choices[i%len(choices)]
			lost := chosen.loseAnswer(ctx)
			chosen.each(func(line *faulty.Line) { line.Cut() })
			if lost {
				return nil
			}
			mend()
		}
		return context.Cause(ctx)
	}
	return fault{kind: kind, target: target, needs: needs, lasts: lasts, strike: strike, heal: always(mend)}
}
