package sim

import (
	"bytes"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

const idHeader = "relay-id"

// fromTopic produces to a topic that the first node reads. Kafka's word is the acknowledgement.
type fromTopic struct {
	topic  string
	broker *broker
}

func (*fromTopic) String() string { return "a Kafka source" }
func (*fromTopic) numbers() bool  { return false }

func (t *fromTopic) configure(f *flow) {
	t.topic, t.broker = f.sender, f.world.useKafka(f.first(), f.sender)
	f.first().config.Sources = append(f.first().config.Sources, relay.Source{
		Kafka: relay.KafkaSource{Topic: t.topic}, From: f.sender,
		To: relay.SourceRecipient{Name: f.recipient}, ID: relay.SourceHeader{Header: idHeader},
	})
	f.world.schedule.offer(afterFetch)
}

func (t *fromTopic) send(ctx context.Context, m workload.Message) error {
	record := &kgo.Record{Topic: t.topic, Value: m.Payload, Headers: []kgo.RecordHeader{{Key: idHeader, Value: []byte(m.ID)}}}
	if m.Group != "" {
		record.Key = []byte(m.Group)
	}
	return t.broker.client.ProduceSync(ctx, record).FirstErr()
}

// toTopic is a Kafka route. The broker refuses for the recipient, who reads what is committed.
type toTopic struct{}

func (toTopic) String() string { return "topic" }

func (toTopic) configure(f *flow, route *relay.Route) {
	route.Kafka = &relay.KafkaLink{}
	f.world.useKafka(f.last(), f.recipient)
	f.world.schedule.offer(beforeProduce, afterProduce, beforeCommit, afterCommit, afterFencing)
}

func (toTopic) receive(f *flow) {
	b := f.world.kafka
	b.cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Produce}, Topic: f.recipient, Err: kerr.InvalidRecord, Count: -1,
		When: func(request kmsg.Request) bool { return refusesAny(f, request.(*kmsg.ProduceRequest)) },
	})
	b.read(f.recipient, func(r *kgo.Record) {
		m := workload.Message{ID: headerOf(r, idHeader), Group: string(r.Key), Payload: r.Value}
		f.world.story.detail("%s is committed at %d/%d", m.ID, r.Partition, r.Offset)
		f.history.Received(m)
	})
}

func headerOf(r *kgo.Record, name string) string {
	if i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == name }); i >= 0 {
		return string(r.Headers[i].Value)
	}
	return ""
}

// refusesAny finds messages by the line that begins their payloads. A node does not compress.
func refusesAny(f *flow, request *kmsg.ProduceRequest) bool {
	prefix, _, _ := bytes.Cut(f.plan.Message(0).Payload, []byte("0\n"))
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			for _, rest := range bytes.Split(partition.Records, prefix)[1:] {
				if f.refuses(string(prefix) + workload.IDOf(rest)) {
					return true
				}
			}
		}
	}
	return false
}
