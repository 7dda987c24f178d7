package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
)

const (
	frontCost     metric = "CPU µs a message, front"
	homeCost      metric = "CPU µs a message, home"
	brokerCost    metric = "CPU µs a message, broker"
	frontWritten  metric = "bytes written a message, front"
	homeWritten   metric = "bytes written a message, home"
	brokerWritten metric = "bytes written a message, broker"

	// clusterLoad is high because each request waits for a transaction.
	clusterLoad = 256
)

var kafkaCluster = scenario{
	name: "kafka-cluster", about: "In at one member, and out of a mailbox at another, 256 connections",
	setUp: setUpCluster, mostRounds: 3,
}

func setUpCluster(ctx context.Context, t *trial) ([]contender, error) {
	kafka, err := t.startKafka(ctx, 1)
	if err != nil {
		return nil, err
	}
	measure := func(ctx context.Context, t *trial) (figures, error) { return t.carry(ctx, kafka) }
	return []contender{{relay, measure}}, t.warmJava(ctx, measure, 15*time.Second)
}

// carry gives the two halves a process each, so that their costs can be told apart.
func (t *trial) carry(ctx context.Context, kafka *kafkatest.Cluster) (taken figures, err error) {
	front, home, err := t.startMembers(ctx, kafka)
	if err != nil {
		return nil, err
	}
	l := newLedger(t.seed, usualGroups)
	t.finally(func(ctx context.Context) error { return home.drain(ctx, l) })
	received := func() (float64, error) { return float64(l.received.Load()), nil }
	t.duration *= 3 // so that flushes and compactions count
	err = home.reading(ctx, l, func(ctx context.Context) error {
		rates, err := t.rates(ctx, singles(l, postSingles(front.address, ""), clusterLoad), home, received,
			processorSeconds(front.Process), processorSeconds(home.Process), processorSeconds(kafka.Process(0)),
			bytesWritten(front.Process), bytesWritten(home.Process), bytesWritten(kafka.Process(0)))
		if err == nil {
			taken = figures{
				rate: rates[0], frontCost: 1e6 * rates[1] / rates[0], homeCost: 1e6 * rates[2] / rates[0], brokerCost: 1e6 * rates[3] / rates[0],
				frontWritten: rates[4] / rates[0], homeWritten: rates[5] / rates[0], brokerWritten: rates[6] / rates[0],
			}
		}
		return err
	})
	return taken, err
}

func (t *trial) startMembers(ctx context.Context, kafka *kafkatest.Cluster) (front, home *node, err error) {
	var addresses [2]string
	for i := range addresses {
		if addresses[i], err = testkit.ReserveAddress(); err != nil {
			return nil, nil, err
		}
	}
	config := fmt.Sprintf("kafka: {brokers: ['%s']}\ncluster: {name: %s, token: token-of-the-members, homes: {%s: home}, members: {front: 'http://%s', home: 'http://%s'}}\n",
		kafka.Addrs[0], kafkatest.Name("hub"), recipient, addresses[0], addresses[1])
	if front, err = t.startNode(ctx, "front", config+fmt.Sprintf("hop: {listen: '%s'}\n", addresses[0])); err != nil {
		return nil, nil, err
	}
	if home, err = t.startNode(ctx, "home", config+fmt.Sprintf("hop: {listen: '%s'}\n", addresses[1])); err != nil {
		return nil, nil, err
	}
	return front, home, awaitCount(ctx, func() (float64, error) {
		var status struct{ Homes []struct{} }
		err := call(ctx, http.MethodGet, home.AdminURL+"/v1/admin/cluster", "", nil, &status)
		if err == nil && len(status.Homes) > 0 {
			err = call(ctx, http.MethodGet, front.AdminURL+"/v1/admin/cluster", "", nil, &status)
		}
		return float64(len(status.Homes)), err
	}, 1, pollInterval)
}
