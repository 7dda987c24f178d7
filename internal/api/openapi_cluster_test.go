package api

import (
	"context"
	"net/url"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/kafka"
)

// soleMember returns a running cluster of one, once that is founded.
func soleMember(t *testing.T) *cluster.Member {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	t.Cleanup(broker.Close)
	config := engine.Config{Routes: mailboxes()}
	member, err := cluster.New(t.Context(), cluster.Settings{
		Name: "hub", Self: "a", Members: map[string]*url.URL{"a": {}}, Homes: map[string]string{"erp": "a"}, Partitions: 1,
		Kafka: &kafka.Cluster{Brokers: broker.ListenAddrs()}, Log: zerolog.Nop(),
	}, enginetest.New(t, config.Front(nil)), enginetest.New(t, config.Home()))
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() { member.Run(t.Context(), t.Context()) })
	t.Cleanup(running.Wait)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	equal(t, member.ReadsSource(ctx, "any"), true)
	return member
}
