package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// ClientOptions returns what a client needs to reach the cluster, as SuperUser if it is secure.
func (c *Cluster) ClientOptions() []kgo.Opt {
	options := []kgo.Opt{kgo.SeedBrokers(c.Addrs...), kgo.MetadataMinAge(20 * time.Millisecond)}
	if c.Authority != nil {
		options = append(options,
			kgo.DialTLSConfig(c.Authority.ClientConfig()),
			kgo.SASL(plain.Auth{User: SuperUser, Pass: SuperPassword}.AsMechanism()))
	}
	return options
}

// Client returns a client, with options added to ClientOptions, that is closed when the test ends.
func (c *Cluster) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(c.ClientOptions(), options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Admin is Client for administration.
func (c *Cluster) Admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(c.Client(t))
}

// CreateTopic creates a topic, and waits until the leader of each partition answers.
func (c *Cluster) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	admin, err := kadm.NewOptClient(c.ClientOptions()...)
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := admin.CreateTopic(ctx, partitions, -1, nil, topic); err != nil {
		return fmt.Errorf("create topic %s: %w", topic, err)
	}
	for {
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err == nil && len(ends[topic]) == int(partitions) {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("topic %s has no leaders: %w", topic, errors.Join(err, ctx.Err()))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Topic creates a topic with a new name, and returns the name.
func (c *Cluster) Topic(t testing.TB, partitions int32) string {
	t.Helper()
	topic := Name("topic")
	if err := c.CreateTopic(t.Context(), topic, partitions); err != nil {
		t.Fatal(err)
	}
	return topic
}
