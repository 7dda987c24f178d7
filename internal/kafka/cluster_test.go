package kafka

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/kafkatest"
)

// A testCluster is real or fake Kafka. Nodes reach it over a network that can fail; the test's own clients do not.
type testCluster struct {
	t          *testing.T
	fake       *kfake.Cluster
	brokers    []string
	stateTopic string
	direct     []kgo.Opt
	network    func(ctx context.Context, network, address string) (net.Conn, error)
	patience   time.Duration

	dials, connections atomic.Int64
	// away makes every dial and request fail.
	away atomic.Bool
	// atCommit, if set, is called in place of the next commit request, and says what becomes of it.
	atCommit atomic.Pointer[func() commitFault]
}

type commitFault int

const (
	// Either loss also takes the cluster away, so that the client cannot settle the doubt by asking again.
	loseRequest commitFault = iota
	loseReply
	loseNothing
)

// withFake runs test against kfake, in virtual time.
func withFake(t *testing.T, test func(*testing.T, *testCluster), options ...kfake.Opt) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var network kfake.VirtualNetwork
		fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.Ports(9092), kfake.ListenFn(network.Listen)}, options...)...)
		must(t, err)
		t.Cleanup(func() {
			fake.Close()
			time.Sleep(time.Minute) // lets the clients' last timers run out
		})
		test(t, &testCluster{
			t: t, fake: fake, brokers: fake.ListenAddrs(), stateTopic: DefaultStateTopic, network: network.DialContext, patience: 3 * time.Minute,
			direct: []kgo.Opt{kgo.SeedBrokers(fake.ListenAddrs()...), kgo.Dialer(network.DialContext), kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics()},
		})
	})
}

func (k *testCluster) cluster() *Cluster {
	return &Cluster{Brokers: k.brokers, StateTopic: k.stateTopic}
}

func (k *testCluster) dial(ctx context.Context, network, address string) (net.Conn, error) {
	k.dials.Add(1)
	if k.away.Load() {
		return nil, &net.OpError{Op: "dial", Net: network, Err: io.ErrClosedPipe}
	}
	conn, err := k.network(ctx, network, address)
	if err != nil {
		return nil, err
	}
	k.connections.Add(1)
	return &faultyConn{Conn: conn, kafka: k}, nil
}

type faultyConn struct {
	net.Conn
	kafka        *testCluster
	deaf, closed atomic.Bool
}

// Write is given one whole request: its size, its key, and the rest.
func (c *faultyConn) Write(request []byte) (int, error) {
	if len(request) > 6 && kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.EndTxn {
		if decide := c.kafka.atCommit.Swap(nil); decide != nil {
			switch (*decide)() {
			case loseRequest:
				c.kafka.away.Store(true)
			case loseReply:
				c.deaf.Store(true)
			case loseNothing:
			}
		}
	}
	if c.kafka.away.Load() {
		return 0, &net.OpError{Op: "write", Err: io.ErrClosedPipe}
	}
	n, err := c.Conn.Write(request)
	// A commit that was held past its deadline has no reply to lose.
	if err != nil && c.deaf.Load() {
		c.kafka.away.Store(true)
	}
	return n, err
}

func (c *faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.deaf.Load() {
		c.kafka.away.Store(true)
		return 0, io.EOF
	}
	return n, err
}

func (c *faultyConn) Close() error {
	if !c.closed.Swap(true) {
		c.kafka.connections.Add(-1)
	}
	return c.Conn.Close()
}

func (k *testCluster) failNextCommit(fault commitFault) {
	k.atCommit.Store(new(func() commitFault { return fault }))
}

func (k *testCluster) client(options ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(slices.Concat(k.direct, options)...)
	must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *testCluster) admin() *kadm.Client { return kadm.NewClient(k.client()) }

// topic creates a topic with a new name. Settings are names and values in turn.
func (k *testCluster) topic(partitions int32, settings ...string) string {
	k.t.Helper()
	name := kafkatest.Name("topic")
	configs := map[string]*string{}
	for pair := range slices.Chunk(settings, 2) {
		configs[pair[0]] = &pair[1]
	}
	admin := k.admin()
	_, err := admin.CreateTopic(k.t.Context(), partitions, -1, configs, name)
	must(k.t, err)
	k.eventually("leaders for "+name, func() bool {
		ends, err := admin.ListEndOffsets(k.t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
	return name
}

func (k *testCluster) setLimit(topic, limit string) {
	k.t.Helper()
	_, err := k.admin().AlterTopicConfigs(k.t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, topic)
	must(k.t, err)
}

// committed returns all that a read_committed consumer gets from a topic, each partition in order.
func (k *testCluster) committed(topic string) (records []*kgo.Record) {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(k.t.Context(), k.patience)
	defer cancel()
	client := k.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	must(k.t, err)
	must(k.t, ends.Error())
	unread := map[int32]int64{}
	for partition, end := range ends[topic] {
		if end.Offset > 0 {
			unread[partition] = end.Offset
		}
	}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		must(k.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return records
}

// expect checks the ids of all that is committed to a topic.
func (k *testCluster) expect(topic string, want ...string) {
	k.t.Helper()
	var got []string
	for _, r := range k.committed(topic) {
		got = append(got, string(header(r, "relay-id")))
	}
	if !slices.Equal(got, want) {
		k.t.Fatalf("topic %s holds %q, want %q", topic, got, want)
	}
}

func (k *testCluster) produce(records ...*kgo.Record) {
	k.t.Helper()
	client := k.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(8<<20))
	defer client.Close()
	must(k.t, client.ProduceSync(k.t.Context(), records...).FirstErr())
}

// begin writes records in a transaction of another producer's, and returns the function that ends it.
func (k *testCluster) begin(records ...*kgo.Record) func(kgo.TransactionEndTry) {
	k.t.Helper()
	client := k.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.TransactionalID(kafkatest.Name("other")), kgo.TransactionTimeout(10*time.Minute))
	must(k.t, client.BeginTransaction())
	must(k.t, client.ProduceSync(k.t.Context(), records...).FirstErr())
	return func(end kgo.TransactionEndTry) {
		k.t.Helper()
		must(k.t, client.EndTransaction(k.t.Context(), end))
	}
}

// records returns a record for partition 0 with each value, all under one key.
func records(topic string, values ...string) (made []*kgo.Record) {
	for _, value := range values {
		made = append(made, &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(value)})
	}
	return made
}

func (k *testCluster) eventually(what string, holds func() bool) {
	k.t.Helper()
	for deadline := time.Now().Add(k.patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			k.t.Fatalf("gave up waiting for %s", what)
		}
	}
}
