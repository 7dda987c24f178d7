package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const brokerTimeout = 15 * time.Second

// A cluster is real or fake Kafka, with the names of this run's topics. The relays create those.
type cluster struct {
	brokers                []string
	inward, outward, state string
	description            string
	close                  func() error
}

func openKafka(ctx context.Context, brokers string) (*cluster, error) {
	prefix := "van-" + strings.ToLower(rand.Text()[:8])
	c := &cluster{inward: prefix + ".inward", outward: prefix + ".outward", state: prefix + ".state"}
	if brokers == "" {
		fake, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return nil, fmt.Errorf("starting kfake: %w", err)
		}
		c.brokers, c.description = fake.ListenAddrs(), "Kafka is kfake, an imitation inside this process. For real brokers, give -brokers."
		c.close = func() error {
			fake.Close()
			return nil
		}
		return c, nil
	}

	c.brokers = strings.Split(brokers, ",")
	client, err := kgo.NewClient(kgo.SeedBrokers(c.brokers...))
	if err != nil {
		return nil, fmt.Errorf("-brokers: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("no broker answers at %s: %w", brokers, err)
	}
	c.description = fmt.Sprintf("Kafka is the cluster at %s. The topics %s.* are deleted at the end.", brokers, prefix)
	c.close = func() error {
		defer client.Close()
		return deleteTopics(client, c.inward, c.outward, c.state)
	}
	return c, nil
}

func deleteTopics(client *kgo.Client, topics ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), brokerTimeout)
	defer cancel()
	for _, topic := range topics {
		if _, err := kadm.NewClient(client).DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("deleting topic %s: %w", topic, err)
		}
	}
	return nil
}
