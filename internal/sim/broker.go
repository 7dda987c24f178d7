package sim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/unread"
	"github.com/relay/relay/relay"
)

const (
	brokerAddress = "127.0.0.1:9092"
	stateTopic    = "relay-state"
	partitions    = 3
)

// A broker is kfake, and the clients of everyone who is not a node. Theirs is a network without faults.
type broker struct {
	world   *world
	cluster *kfake.Cluster
	socket  *listener
	client  *kgo.Client
	topics  []string
	readers sync.Map // by topic, a func(*kgo.Record)

	tails      *unread.Tails
	peerTopics []peerTopic
}

// useKafka gives a node the world's broker, with these topics.
func (w *world) useKafka(m *machine, topics ...string) *broker {
	if w.kafka == nil {
		w.kafka = newBroker(w)
	}
	m.config.Kafka = &relay.Kafka{Brokers: []string{brokerAddress}}
	for _, topic := range topics {
		must(w.kafka.cluster.CreateTopic(topic, partitions, nil))
		w.kafka.topics = append(w.kafka.topics, topic)
	}
	return w.kafka
}

// must is for what only a mistake in the simulator can make fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func newBroker(w *world) *broker {
	b := &broker{world: w, socket: w.network.listen(nil, brokerAddress, kafkaProtocol{})}
	var err error
	b.cluster, err = kfake.NewCluster(kfake.Ports(9092), kfake.ListenFn(func(_, _ string) (net.Listener, error) { return b.socket, nil }))
	must(err)
	b.tails = unread.Watch(b.cluster)
	must(b.cluster.CreateTopic(stateTopic, 1, map[string]string{"cleanup.policy": "compact"}))
	b.client = b.connect(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second))
	w.tasks.Go(func() {
		for w.ctx.Err() == nil {
			for r := range b.client.PollFetches(w.ctx).RecordsAll() {
				read, _ := b.readers.Load(r.Topic)
				read.(func(*kgo.Record))(r)
			}
		}
	})
	return b
}

func (b *broker) connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(brokerAddress), kgo.DisableClientMetrics(), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.Dialer(func(ctx context.Context, _, _ string) (net.Conn, error) { return b.socket.connect(ctx) }),
	)...)
	must(err)
	return client
}

func (b *broker) close() {
	b.client.Close()
	b.cluster.Close()
}

// read has each committed record of a topic passed to f.
func (b *broker) read(topic string, f func(*kgo.Record)) {
	b.readers.Store(topic, f)
	b.client.AddConsumeTopics(topic)
}

// holdTransaction is another producer, which writes to every topic, calls opened, and aborts after a while.
func (b *broker) holdTransaction(name uint64, while time.Duration, opened func()) error {
	client := b.connect(kgo.TransactionalID(fmt.Sprint("stranger", name)), kgo.TransactionTimeout(patience), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	records := []*kgo.Record{{Topic: stateTopic, Key: []byte("stranger"), Value: []byte("aborted")}}
	for _, topic := range b.topics {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(name % partitions), Value: []byte("aborted")})
	}
	if err := errors.Join(client.BeginTransaction(), client.ProduceSync(b.world.ctx, records...).FirstErr()); err != nil {
		return err
	}
	opened()
	b.world.sleep(while)
	return client.EndTransaction(b.world.ctx, kgo.TryAbort)
}
