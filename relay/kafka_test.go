package relay_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/relay"
)

func loadKafkaConfig(t *testing.T, text string) (relay.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "relay.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return relay.LoadConfig(path)
}

func TestBadKafkaSettingIsRefusedWithItsLine(t *testing.T) {
	const cluster = "kafka: {brokers: ['127.0.0.1:9092']}\n"
	for _, c := range []struct{ text, want string }{
		{"\nkafka: {}", "brokers: is missing"},
		{"\nkafka: {brokers: 'a:1,b:2'}", "is not one host and port"},
		{"\nkafka: {brokers: 'a:1', state_topic: 'a b'}", "is no Kafka topic name"},
		{"\nkafka: {brokers: 'a:1', replication: 40000}", "cannot be more than"},
		{"\nkafka: {brokers: 'a:1', sasl: {mechanism: GSSAPI, username: u, password: p}}", "SCRAM-SHA-512"},
		{"\nkafka: {brokers: 'a:1', sasl: {mechanism: plain, username: u}}", "needs both username and password"},
		{"\nroutes: [{to: a, kafka: {}}]", "needs Kafka"},
		{cluster + "routes: [{to: a, kafka: {topic: relay-state}}]", "is the state topic"},
		{cluster + "routes: [{to: '*', kafka: {topic: t, create_topics: true}}]", "has no effect beside topic"},
		{"kafka: {brokers: ['127.0.0.1:9092'], create_topics: false}\nroutes: [{to: '*', kafka: {create_topics: true}}]", "cannot be true while"},
		{cluster + "routes: [{to: 'a b', kafka: {}}]", "cannot serve as one"},
		{cluster + "routes: [{to: a, kafka: {partitions: 2, pin_partitions: 3}}]", "cannot be more than partitions"},
		{"\nsources: [{kafka: {topic: t}, from: a, to: b}]", "needs Kafka"},
		{cluster + "sources: [{from: a, to: b}]", "give the topic to read"},
		{cluster + "sources: [{kafka: {topic: t}, to: b}]", "give the sender"},
		{cluster + "sources: [{kafka: {topic: t}, from: a}]", "give a recipient's name"},
		{cluster + "sources: [{kafka: {topic: t, start: now}, from: a, to: b}]", "earliest"},
		{cluster + "sources: [{kafka: {topic: t}, from: a, to: b, may_send_to: c}]", "is not allowed by may_send_to"},
		{cluster + "sources: [{kafka: {topic: t}, from: a, to: b}]\nroutes: [{to: c, mailbox: {}}]", "has no route"},
		{cluster + "sources: [{kafka: {topic: t}, from: a, to: {header: h}}]\nparties: {b: {}}", "list the recipients"},
		{cluster + "sources: [{kafka: {topic: t}, from: a, to: b}, {name: n, kafka: {topic: t}, from: a, to: c}]", "ids would collide"},
		{cluster + "sources: [{kafka: {topic: t}, from: a, to: b}, {kafka: {topic: t}, from: c, to: b}]", "is already the name"},
		{"\npeers: {hub: {kafka: {send: a, receive: b}}}", "needs Kafka"},
		{cluster + "peers: {hub: {kafka: {send: a}}}", "receive: is missing"},
		{cluster + "peers: {hub: {kafka: {send: a, receive: a}}}", "a topic of its own"},
		{cluster + "peers: {hub: {kafka: {send: a, receive: b}, token: secret}}", "takes no url"},
		{cluster + "peers: {hub: {kafka: {send: a, receive: b}, limits: {batch: 5}}}", "takes only message"},
		{cluster + "peers: {hub: {kafka: {send: a, receive: b}}, other: {kafka: {send: c, receive: a}}}", "is already a topic of peer"},
		{cluster + "peers: {hub: {kafka: {send: a, receive: b}}}\nroutes: [{to: a, kafka: {}}]", "is also the topic of a route"},
	} {
		_, err := loadKafkaConfig(t, c.text)
		if err == nil || !strings.Contains(err.Error(), "relay.yaml:2") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngot %v, want line 2 and %q", c.text, err, c.want)
		}
	}
}

func TestConfiguredRoutesAndSourcesCarryAMessageThroughKafka(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "first", "second", "third"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	config, err := loadKafkaConfig(t, fmt.Sprintf(`
log: {level: "off"}
min_free: 0
kafka: {brokers: %q}
routes:
  - {to: orders, kafka: {topic: first}}
  - {to: "*", kafka: {create_topics: true}}
sources:
  - {kafka: {topic: first}, from: erp, to: second, id: {header: relay-id}}
  - {kafka: {topic: second}, from: audit, to: {header: relay-property-next}, id: {header: relay-id}, group: {header: relay-from}}
`, cluster.ListenAddrs()[0]))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node, err := relay.Open(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	sent := hop.Envelope{ID: "4711", To: "orders", Properties: map[string]string{"next": "third"}}
	if _, err := node.Send(ctx, sent, strings.NewReader("an order")); err != nil {
		t.Fatal(err)
	}

	consumer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("third"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	fetches := consumer.PollFetches(ctx)
	if err := fetches.Err(); err != nil {
		t.Fatal(err)
	}
	r := fetches.Records()[0]
	if string(r.Value) != "an order" || string(r.Key) != "erp" || string(r.Headers[0].Value) != "4711" {
		t.Errorf("key %q, value %q, headers %q", r.Key, r.Value, r.Headers)
	}
}
