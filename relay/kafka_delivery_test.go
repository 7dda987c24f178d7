package relay

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func startKafka(t *testing.T, topics ...string) (brokers []string) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()
}

// serveWithKafka returns a node, and a client that reads the topic orders of the node's cluster.
func serveWithKafka(t *testing.T, text string) (served, *kgo.Client) {
	brokers := startKafka(t, "orders", "answers")
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return serveText(t, fmt.Sprintf("kafka: {brokers: %q}\n%s", brokers[0], text)), client
}

func consume(t *testing.T, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func headerOf(r *kgo.Record, name string) []byte {
	if i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == name }); i >= 0 {
		return r.Headers[i].Value
	}
	return nil
}

func TestWaitingCallerGetsItsReplyFromAKafkaSource(t *testing.T) {
	node, client := serveWithKafka(t, `
routes: [{to: orders, kafka: {}}, {to: shop, mailbox: {}}]
sources: [{kafka: {topic: answers}, from: orders, to: {header: relay-to}}]`)
	answered := make(chan string, 1)
	go func() {
		status, body := exchange(http.DefaultClient, http.MethodPost, node.url+"/v1/to/orders", "tea", "Relay-From", "shop", "Relay-Wait", "reply")
		answered <- fmt.Sprint(status, " ", body)
	}()

	request := consume(t, client, 1)[0]
	if string(headerOf(request, "relay-reply-wanted")) != "true" {
		t.Errorf("the request has the headers %q", request.Headers)
	}
	reply := &kgo.Record{Topic: "answers", Key: []byte("a group"), Value: append([]byte("the price of "), request.Value...), Headers: []kgo.RecordHeader{
		{Key: "relay-to", Value: headerOf(request, "relay-from")}, {Key: "relay-in-reply-to", Value: headerOf(request, "relay-id")},
	}}
	follower := &kgo.Record{Topic: "answers", Key: reply.Key, Value: []byte("follower"), Headers: reply.Headers[:1]}
	if err := client.ProduceSync(t.Context(), reply, follower).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if got := receive(t, answered); got != "200 the price of tea" {
		t.Errorf("got %q", got)
	}
	var pulled []pulledMessage
	await(t, "the reply's follower", func() bool {
		pulled = node.pull(t, "shop")
		return len(pulled) > 0
	})
	if len(pulled) != 1 || string(pulled[0].Body) != "follower" {
		t.Errorf("the mailbox has %+v", pulled)
	}
}

func TestRecordThatKafkaRefusesHoldsOnlyItsGroupUntilARetry(t *testing.T) {
	node, client := serveWithKafka(t, "routes: [{to: orders, kafka: {}}]")
	setLimit := func(bytes string) {
		if _, err := kadm.NewClient(client).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, "orders"); err != nil {
			t.Fatal(err)
		}
	}

	// The node has not seen the topic yet, so its door goes by Kafka's default limit.
	setLimit("2000")
	node.post(t, "/v1/batch", fmt.Sprintf(`[
		{"to":"orders","group":"x","id":"x1"}, {"to":"orders","group":"y","id":"large","body":%q},
		{"to":"orders","group":"y","id":"follower"}, {"to":"orders","group":"x","id":"x2"}]`, strings.Repeat("a", 5000)), http.StatusAccepted)
	wantRecords(t, client, "x1", "x2")
	dead := listed[engine.Detail](t, node, "/dead-letters")
	if len(dead) != 1 || dead[0].ID != "large" || dead[0].Trail[len(dead[0].Trail)-1].Code != hop.TooLarge {
		t.Fatalf("dead letters: %+v", dead)
	}

	setLimit("100000")
	node.operate(t, "/messages/anonymous/large/retry")
	wantRecords(t, client, "large", "follower")
}
