package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit/workload"
)

const (
	topic      = recipient
	partitions = 12
)

func (t *trial) startKafka(ctx context.Context, brokers int) (*kafkatest.Cluster, error) {
	cluster, err := kafkatest.Launch(ctx, kafkatest.Options{Brokers: brokers, FullSpeed: true})
	if err != nil {
		return nil, err
	}
	t.cleanup(cluster.Close)
	return cluster, cluster.CreateTopic(ctx, topic, partitions)
}

func (t *trial) startKafkaNode(ctx context.Context, cluster *kafkatest.Cluster) (*node, error) {
	brokers := fmt.Sprintf("kafka: {brokers: ['%s']}\n", strings.Join(cluster.Addrs, "', '"))
	return t.startNode(ctx, "relay", brokers+route("kafka: {topic: "+topic+"}"))
}

// A topicReader is a read_committed consumer of what is written from now on. It fetches nothing until it is used.
type topicReader struct {
	cluster *kafkatest.Cluster
	offsets map[int32]kgo.Offset
}

func newTopicReader(ctx context.Context, cluster *kafkatest.Cluster) (topicReader, error) {
	admin, err := kadm.NewOptClient(cluster.ClientOptions()...)
	if err != nil {
		return topicReader{}, err
	}
	defer admin.Close()
	ends, err := admin.ListEndOffsets(ctx, topic)
	return topicReader{cluster, ends.KOffsets()[topic]}, errors.Join(err, ends.Error())
}

// reading enters records in a ledger for as long as work takes.
func (r topicReader) reading(ctx context.Context, l *ledger, work func(context.Context) error) error {
	client, err := kgo.NewClient(append(r.cluster.ClientOptions(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: r.offsets}))...)
	if err != nil {
		return err
	}
	defer client.Close()
	polling, stop := context.WithCancel(ctx)
	defer stop()
	return alongside(ctx, func(ctx context.Context) error {
		defer stop()
		return work(ctx)
	}, func(context.Context, *atomic.Bool) (err error) {
		for err == nil {
			fetches := client.PollFetches(polling)
			if polling.Err() != nil {
				return nil
			}
			err = fetches.Err()
			fetches.EachRecord(func(record *kgo.Record) { err = cmp.Or(err, l.receive(messageOf(record))) })
		}
		return err
	})
}

func messageOf(record *kgo.Record) workload.Message {
	m := workload.Message{Group: string(record.Key), Payload: record.Value}
	for _, header := range record.Headers {
		if header.Key == "relay-id" || header.Key == "Idempotency-Key" {
			m.ID = string(header.Value)
		}
	}
	return m
}
