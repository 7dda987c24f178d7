package main

import (
	"context"
	"fmt"

	"github.com/relay/relay/internal/testkit"
)

const (
	relay        = "Relay"
	fileLog      = "file log"
	natsSynced   = "NATS, synced"
	natsUnsynced = "NATS, not synced"

	fullLoad     = 64 // connections
	batchSenders = 8
)

var intake64 = scenario{
	name: "intake-64", about: "One message a request, 64 connections",
	setUp:   singleIntake(fullLoad),
	targets: []target{ratio(rate, relay, fileLog).atLeast(0.7), ratio(rate, relay, natsSynced).atLeast(5), ratio(rate, relay, natsUnsynced)},
}

var intake1 = scenario{
	name: "intake-1", about: "One message a request, one connection",
	setUp:   singleIntake(1),
	targets: []target{ratio(rate, relay, fileLog).atLeast(0.85), ratio(rate, relay, natsSynced), ratio(rate, relay, natsUnsynced)},
}

var intakeBatches = scenario{
	name: "intake-batches", about: "Batches of 100, 8 connections",
	setUp: among(
		contender{relay, intake(startRelayForBatches, batchSenders, 100)},
		contender{natsSynced, intake(startNATS(syncAlways, publishAtomically), batchSenders, 100)},
		contender{natsUnsynced, intake(startNATS(syncByDefault, publishPipelined), batchSenders, 100)},
	),
	targets: []target{ratio(rate, relay, natsSynced).atLeast(5), ratio(rate, relay, natsUnsynced).atLeast(1)},
}

func singleIntake(connections int) setUp {
	return among(
		contender{relay, intake(startRelay, connections, 1)},
		contender{fileLog, intake(startFileLog, connections, 1)},
		contender{natsSynced, intake(startNATS(syncAlways, publishSingle), connections, 1)},
		contender{natsUnsynced, intake(startNATS(syncByDefault, publishSingle), connections, 1)},
	)
}

// A server is a running contender that stores messages.
type server struct {
	process *testkit.Process
	// node is set if it is Relay.
	node *node
	dial dialler
	// collect enters all that the server holds in a ledger.
	collect func(context.Context, *ledger) error
}

type starter func(context.Context, *trial) (server, error)

// intake measures acknowledgements a second, and then reads the messages back.
func intake(start starter, connections, batch int) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		s, err := start(ctx, t)
		if err != nil {
			return nil, err
		}
		l := newLedger(t.seed, usualGroups)
		traffic := singles(l, s.dial, connections)
		traffic.batch = batch
		rates, err := t.rates(ctx, traffic, s.node, l.acknowledgements, processorSeconds(s.process), bytesWritten(s.process))
		if err != nil {
			return nil, err
		}
		if err := s.collect(ctx, l); err != nil {
			return nil, fmt.Errorf("read the messages back: %w", err)
		}
		taken := figures{rate: rates[0], cost: 1e6 * rates[1] / rates[0]}
		if s.node != nil {
			taken[written] = rates[2] / rates[0]
		}
		return taken, l.balance()
	}
}

func startRelay(ctx context.Context, t *trial) (server, error) {
	n, err := t.startNode(ctx, "relay", toMailbox)
	if err != nil {
		return server{}, err
	}
	return n.server(postSingles(n.address, "")), nil
}

func startRelayForBatches(ctx context.Context, t *trial) (server, error) {
	n, err := t.startNode(ctx, "relay", toMailbox+clientPeers(batchSenders))
	if err != nil {
		return server{}, err
	}
	return n.server(pushBatches(n)), nil
}

func (n *node) server(dial dialler) server {
	return server{process: n.Process, node: n, dial: dial, collect: n.drain}
}
