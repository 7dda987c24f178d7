package main

import (
	"context"
	"fmt"
	"time"

	"github.com/relay/relay/internal/kafkatest"
)

const (
	camel                = "Camel, stores nothing"
	finalBacklog  metric = "backlog at the end"
	backlogGrowth metric = "backlog growth, % of intake"
)

var kafkaSustained = scenario{
	name: "kafka-sustained", about: "HTTP to committed in Kafka, 64 connections",
	setUp:   setUpBridges,
	targets: []target{figure(backlogGrowth, relay).atMost(2), ratio(rate, relay, camel).atLeast(1)},
}

var kafkaLatency1 = scenario{
	name: "kafka-latency-1", about: "From POST to a read_committed consumer at 1,000 messages/s, one broker",
	setUp:      setUpLatency(1),
	targets:    []target{figure(medianTime, relay).atMost(20), figure(p99Time, relay).atMost(60)},
	mostRounds: 3,
}

var kafkaLatency3 = scenario{
	name: "kafka-latency-3", about: "From POST to a read_committed consumer at 1,000 messages/s, three brokers",
	setUp:      setUpLatency(3),
	mostRounds: 3,
}

func setUpBridges(ctx context.Context, t *trial) ([]contender, error) {
	cluster, err := t.startKafka(ctx, 1)
	if err != nil {
		return nil, err
	}
	contenders := []contender{{relay, sustainRelay(cluster)}}
	if !t.skips(camel) {
		address, err := t.startCamel(ctx, cluster)
		if err != nil {
			return nil, err
		}
		contenders = append(contenders, contender{camel, sustainCamel(cluster, address)})
		if err := t.warmJava(ctx, contenders[1].measure, 30*time.Second); err != nil {
			return nil, err
		}
	}
	return contenders, t.warmJava(ctx, contenders[0].measure, 10*time.Second)
}

// warmJava takes a long turn that does not count, so that the code that it needs in brokers and bridges is compiled.
func (t *trial) warmJava(ctx context.Context, measure measurement, d time.Duration) error {
	s := t.settings
	s.profiles, s.warmUp = "", scaled(s, d)
	if _, err := (contender{measure: measure}).take(ctx, s, t.label+", warm-up", 0); err != nil {
		return fmt.Errorf("warm-up: %w", err)
	}
	return nil
}

// sustain runs the full load against a bridge. The topic is read only afterwards, to leave the cores to the contender.
func (t *trial) sustain(ctx context.Context, cluster *kafkatest.Cluster, address string, n *node, gauges ...gauge) ([]float64, error) {
	reader, err := newTopicReader(ctx, cluster)
	if err != nil {
		return nil, err
	}
	l := newLedger(t.seed, usualGroups)
	t.finally(func(ctx context.Context) error { return reader.reading(ctx, l, l.awaitAll) })
	t.duration *= 2 // so that the transaction under way is a small part
	return t.rates(ctx, singles(l, postSingles(address, ""), fullLoad), n, append([]gauge{l.acknowledgements}, gauges...)...)
}

func sustainCamel(cluster *kafkatest.Cluster, address string) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		rates, err := t.sustain(ctx, cluster, address, nil)
		if err != nil {
			return nil, err
		}
		return figures{rate: rates[0]}, nil
	}
}

// sustainRelay counts only what is committed: Relay acknowledges before Kafka has a message, and Camel after.
func sustainRelay(cluster *kafkatest.Cluster) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		n, err := t.startKafkaNode(ctx, cluster)
		if err != nil {
			return nil, err
		}
		var backlog float64
		rates, err := t.sustain(ctx, cluster, n.address, n, func() (_ float64, err error) {
			backlog, err = n.backlog(ctx)
			return backlog, err
		}, processorSeconds(n.Process), bytesWritten(n.Process))
		if err != nil {
			return nil, err
		}
		// A backlog that shrinks was taken in before the clock started, and earns nothing.
		taken, growth := rates[0], rates[1]
		return figures{
			rate: taken - max(growth, 0), finalBacklog: backlog, backlogGrowth: 100 * growth / taken,
			cost: 1e6 * rates[2] / taken, written: rates[3] / taken,
		}, nil
	}
}

func setUpLatency(brokers int) setUp {
	return func(ctx context.Context, t *trial) ([]contender, error) {
		cluster, err := t.startKafka(ctx, brokers)
		if err != nil {
			return nil, err
		}
		measure := timeCommits(cluster)
		return []contender{{relay, measure}}, t.warmJava(ctx, measure, 20*time.Second)
	}
}

func timeCommits(cluster *kafkatest.Cluster) measurement {
	return func(ctx context.Context, t *trial) (taken figures, err error) {
		n, err := t.startKafkaNode(ctx, cluster)
		if err != nil {
			return nil, err
		}
		reader, err := newTopicReader(ctx, cluster)
		if err != nil {
			return nil, err
		}
		l := newLedger(t.seed, usualGroups)
		steady := singles(l, postSingles(n.address, ""), fullLoad)
		steady.interval = time.Millisecond
		err = reader.reading(ctx, l, func(ctx context.Context) (err error) {
			taken, err = t.latency(ctx, steady, n)
			return err
		})
		return taken, err
	}
}
