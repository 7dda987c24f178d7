//go:build soak

package kafkatest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/relay/relay/internal/kafkatest"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

func produce(t *testing.T, client *kgo.Client, topic string) (offset int64, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	record, err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("invoice")}).First()
	return record.Offset, err
}

func TestSharedIsTheClusterThatTheEnvironmentNames(t *testing.T) {
	t.Setenv("RELAY_TEST_BROKERS", "127.0.0.1:1, 127.0.0.1:2")
	if addrs := kafkatest.Shared(t).Addrs; len(addrs) != 2 || addrs[1] != "127.0.0.1:2" {
		t.Fatalf("brokers are %q", addrs)
	}
}

func TestSecureClusterKnowsItsUsersAndDeniesByDefault(t *testing.T) {
	cluster := kafkatest.Start(t, kafkatest.Options{Secure: true, Users: map[string]string{"relay": "secret"}})
	topic := cluster.Topic(t, 1)
	if _, err := produce(t, cluster.Client(t), topic); err != nil {
		t.Fatalf("the super user: %v", err)
	}
	as := func(mechanism sasl.Mechanism) *kgo.Client {
		client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs...), kgo.DisableIdempotentWrite(),
			kgo.DialTLSConfig(cluster.Authority.ClientConfig()), kgo.SASL(mechanism))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		return client
	}
	for _, mechanism := range []sasl.Mechanism{
		plain.Auth{User: "relay", Pass: "secret"}.AsMechanism(),
		scram.Auth{User: "relay", Pass: "secret"}.AsSha256Mechanism(),
		scram.Auth{User: "relay", Pass: "secret"}.AsSha512Mechanism(),
	} {
		if _, err := produce(t, as(mechanism), topic); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("%s, with no ACL: got %v", mechanism.Name(), err)
		}
	}
	if err := as(plain.Auth{User: "relay", Pass: "wrong"}.AsMechanism()).Ping(t.Context()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a wrong password: got %v", err)
	}
}

func TestThreeBrokersKeepTheirRecordsThroughAKillAndAPause(t *testing.T) {
	cluster := kafkatest.Start(t, kafkatest.Options{Brokers: 3})
	topic := cluster.Topic(t, 1)
	client := cluster.Client(t)
	expect := func(want int64) {
		t.Helper()
		if got, err := produce(t, client, topic); err != nil || got != want {
			t.Fatalf("produced at offset %d, %v; want %d", got, err, want)
		}
	}
	expect(0)
	cluster.Kill(0)
	expect(1)
	if err := cluster.Restart(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	expect(2)

	cluster.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := cluster.Client(t).Ping(ctx); err == nil {
		t.Error("a paused broker answered")
	}
	cluster.Resume()
	expect(3)
}
