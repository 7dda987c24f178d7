package compat

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/relay/relay/internal/testkit/lab"
)

// topics is all that a broker holds, by topic and partition. It does not depend on kfake's own format.
type topics map[string][][]record

// A record has the offset of its place.
type record struct {
	Key, Value []byte             `json:",omitempty"`
	Headers    []kgo.RecordHeader `json:",omitempty"`
	// Producer is set within a transaction, and Commits for the marker that ends one.
	Producer *int64 `json:",omitempty"`
	Commits  *bool  `json:",omitempty"`
}

var clusterID = kfake.ClusterID("recorded")

// withoutTopicIDs lets a broker be filled again, whose topics would otherwise show that they are new.
func withoutTopicIDs() kfake.Opt {
	versions := kversion.Stable()
	for key, version := range map[kmsg.Key]int16{kmsg.Metadata: 9, kmsg.CreateTopics: 6, kmsg.Fetch: 12, kmsg.Produce: 12} {
		versions.SetMaxKeyVersion(int16(key), version)
	}
	return kfake.MaxVersions(versions)
}

func connect(t *testing.T, l *lab.Lab, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(2<<20), kgo.ProducerLinger(0))...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// readTopics reads the named topics, or all. Nobody may be writing them.
func readTopics(t *testing.T, l *lab.Lab, names ...string) topics {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, all, left := connect(t, l, kgo.KeepControlRecords()), topics{}, int64(0)
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, names...)
	must(t, err)
	for topic, partitions := range ends {
		all[topic] = make([][]record, len(partitions))
		client.AddConsumeTopics(topic)
	}
	ends.Each(func(end kadm.ListedOffset) { left += end.Offset })
	for left > 0 {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			kept, partition := record{Key: r.Key, Value: r.Value, Headers: r.Headers}, &all[r.Topic][r.Partition]
			if r.Attrs.IsControl() {
				kept = record{Commits: new(r.Key[3] == byte(kmsg.ControlRecordKeyTypeCommit))}
			}
			if r.Attrs.IsTransactional() {
				kept.Producer = &r.ProducerID
			}
			if r.Offset != int64(len(*partition)) {
				t.Fatalf("topic %q has been trimmed", r.Topic)
			}
			*partition, left = append(*partition, kept), left-1
		}
	}
	return all
}

// fill gives every record its old offset.
func (all topics) fill(t *testing.T, l *lab.Lab) {
	plain := connect(t, l)
	for topic, partitions := range all {
		_, err := kadm.NewClient(plain).CreateTopic(t.Context(), int32(len(partitions)), 1, nil, topic)
		must(t, err)
		for partition, records := range partitions {
			open := map[int64]*kgo.Client{}
			for offset, r := range records {
				client := plain
				if r.Producer != nil {
					if open[*r.Producer] == nil {
						open[*r.Producer] = connect(t, l, kgo.TransactionalID(rand.Text()))
						must(t, open[*r.Producer].BeginTransaction())
					}
					client = open[*r.Producer]
				}
				if r.Commits != nil {
					must(t, client.EndTransaction(t.Context(), kgo.TransactionEndTry(*r.Commits)))
					delete(open, *r.Producer)
					continue
				}
				written, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: int32(partition), Key: r.Key, Value: r.Value, Headers: r.Headers}).First()
				must(t, err)
				equal(t, written.Offset, int64(offset))
			}
		}
	}
}
