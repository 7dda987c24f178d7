//go:build soak

package kafkatest_test

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/kafkatest"
)

func TestJavaConsumerSeesOnlyCommittedRecordsAndKnowsTheirPartition(t *testing.T) {
	kafkatest.NeedJava(t)
	cluster := kafkatest.Shared(t)
	topic := cluster.Topic(t, 12)
	producer := cluster.Client(t, kgo.TransactionalID(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	key := []byte("order-1")
	hashed := int32(kgo.StickyKeyPartitioner(nil).ForTopic(topic).Partition(&kgo.Record{Key: key}, 12))
	misplaced := (hashed + 1) % 12

	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		if err := producer.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		record := &kgo.Record{
			Topic: topic, Partition: misplaced, Key: key, Value: []byte("\x00\xff\n"),
			Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("1")}},
		}
		if err := producer.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
		if err := producer.EndTransaction(t.Context(), end); err != nil {
			t.Fatal(err)
		}
	}

	var got []kafkatest.Record
	if err := cluster.ReadCommitted(t.Context(), topic, func(r kafkatest.Record) { got = append(got, r) }); err != nil {
		t.Fatal(err)
	}
	want := []kafkatest.Record{{
		Key: key, Value: []byte("\x00\xff\n"), Headers: map[string]string{"id": "1"},
		Partition: misplaced, JavaPartition: hashed,
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}
