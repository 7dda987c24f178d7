package kafka

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

// A lossyCluster is a fake broker whose disk can be put back to an earlier state.
type lossyCluster struct {
	*testCluster
	virtual *kfake.VirtualNetwork
	dir     string
}

func withLossyFake(t *testing.T, test func(*testing.T, *lossyCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := &kfake.VirtualNetwork{}
		k := &lossyCluster{virtual: network, dir: t.TempDir(), testCluster: &testCluster{
			t: t, stateTopic: DefaultStateTopic, network: network.DialContext, patience: 3 * time.Minute,
		}}
		k.open()
		k.brokers = k.fake.ListenAddrs()
		k.direct = []kgo.Opt{kgo.SeedBrokers(k.brokers...), kgo.Dialer(network.DialContext), kgo.MetadataMinAge(10 * time.Millisecond), kgo.DisableClientMetrics()}
		t.Cleanup(func() {
			k.fake.Close()
			time.Sleep(time.Minute) // lets the clients' last timers run out
		})
		test(t, k)
	})
}

func (k *lossyCluster) open() {
	var err error
	k.fake, err = kfake.NewCluster(kfake.Ports(9092), kfake.ListenFn(k.virtual.Listen), kfake.DataDir(k.dir))
	must(k.t, err)
}

// cutPoint returns a function that makes the broker lose all that is written from now on.
func (k *lossyCluster) cutPoint() (cut func()) {
	k.fake.Close()
	saved := k.t.TempDir()
	must(k.t, os.CopyFS(saved, os.DirFS(k.dir)))
	k.open()
	return func() {
		k.fake.Close()
		k.dir = k.t.TempDir()
		must(k.t, os.CopyFS(k.dir, os.DirFS(saved)))
		k.open()
	}
}

func (k *lossyCluster) electLeader(topic string) {
	must(k.t, k.fake.MoveTopicPartition(topic, 0, 0))
}

// expectNothingMore checks that the source gives nothing before a record that is written now.
func (n *node) expectNothingMore(topic string) {
	n.t.Helper()
	n.kafka.produce(records(topic, "the end")...)
	n.expectInbox("the end")
	dead, err := n.engine.DeadLetters("", engine.Paging{Limit: 10})
	must(n.t, err)
	if len(dead.Items) > 0 {
		n.t.Fatalf("there are dead letters: %+v", dead.Items)
	}
}

func (n *node) readAgainFromEarliest() {
	n.t.Helper()
	must(n.t, n.engine.Pause(n.t.Context(), "operator", n.linkName(engine.Source)))
	n.resume(engine.Source, &link.Position{Edge: link.Earliest})
}

func TestRecordsAfterACutArriveOnceAndInOrder(t *testing.T) {
	testkit.Bulky(t)
	positions := map[string]*link.Position{"no position": nil, "earliest": {Edge: link.Earliest}, "offset": {Offsets: map[int32]int64{0: 1}}}
	for name, position := range positions {
		for _, c := range []struct {
			name string
			// before is how many new records are there before the source looks.
			before            int
			newEpoch, running bool
		}{
			{"short", 0, false, false}, {"short and running", 0, false, true}, {"partly grown", 1, false, false}, {"grown", 4, false, false},
			{"partly grown under a new leader", 1, true, false}, {"grown under a new leader", 4, true, false},
		} {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				withLossyFake(t, func(_ *testing.T, k *lossyCluster) {
					topic := k.topic(1)
					k.produce(records(topic, "a")...)
					cut := k.cutPoint()
					k.produce(records(topic, "b", "c", "d")...)
					n := k.reading(topic).start()
					n.expectInbox("a", "b", "c", "d")
					if !c.running {
						n.stop()
					}
					cut()
					fresh := records(topic, "b", "x", "d", "y")
					if c.newEpoch {
						k.electLeader(topic)
						for _, r := range fresh {
							r.Timestamp = time.Now().Add(-time.Hour)
						}
					}
					time.Sleep(time.Second)
					k.produce(fresh[:c.before]...)
					if !c.running {
						n.start()
					}
					n.awaitStopped(engine.Source, "")
					k.produce(fresh[c.before:]...)
					n.resume(engine.Source, position)
					n.expectInbox("b", "x", "d", "y")

					n.start().readAgainFromEarliest()
					n.expectNothingMore(topic)
				})
			})
		}
	}
}

func TestRecordsAfterASecondCutAreNewAgain(t *testing.T) {
	withLossyFake(t, func(_ *testing.T, k *lossyCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a")...)
		cut := k.cutPoint()
		n := k.reading(topic).start()
		n.expectInbox("a")
		for range 3 {
			k.produce(records(topic, "same")...)
			n.expectInbox("same")
			cut()
			n.awaitStopped(engine.Source, "cut back to offset 1")
			n.resume(engine.Source, nil)
		}
		n.readAgainFromEarliest()
		n.expectNothingMore(topic)
	})
}

func TestCutUnderAPausedSourceLosesNothingWhenItIsReadAgain(t *testing.T) {
	withLossyFake(t, func(t *testing.T, k *lossyCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a")...)
		cut := k.cutPoint()
		k.produce(records(topic, "b", "c")...)
		n := k.reading(topic).start()
		n.expectInbox("a", "b", "c")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
		time.Sleep(time.Second)
		cut()
		k.produce(records(topic, "b", "x", "y")...)
		n.resume(engine.Source, &link.Position{Edge: link.Earliest})
		n.expectInbox("b", "x", "y")
		n.expectNothingMore(topic)
	})
}

// The first format stored nothing of a partition but its offset and epoch.
func TestIDsOfTheFirstFormatAreRecognisedAfterACut(t *testing.T) {
	withLossyFake(t, func(t *testing.T, k *lossyCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a")...)
		cut := k.cutPoint()
		k.produce(records(topic, "b", "c")...)
		n := k.reading(topic).start()
		if m := n.pull(3); m[0].ID != k.offsetID(topic, 0) {
			t.Fatalf("the first id is %q", m[0].ID)
		}
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
		key := "kafka/source/" + topic + "/" + sourceName
		var stored progress
		old, err := loadCheckpoint(n.engine, key, &stored)
		must(t, err)
		must(t, n.engine.Save(t.Context(), replacing(key, old, progress{identity: stored.identity, Partitions: stored.Partitions})))

		cut()
		k.electLeader(topic)
		k.produce(records(topic, "b", "x", "y")...)
		n.resume(engine.Source, &link.Position{Edge: link.Earliest})
		n.expectInbox("b", "x", "y")
		n.expectNothingMore(topic)
	})
}
