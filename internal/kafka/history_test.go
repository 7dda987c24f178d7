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
	n.expectNoDeadLetter()
}

// readingUpToACut returns a node whose topic holds "a" and then values, which cut makes the broker lose.
func (k *lossyCluster) readingUpToACut(values ...string) (n *node, topic string, cut func()) {
	topic = k.topic(1)
	k.produce(records(topic, "a")...)
	cut = k.cutPoint()
	k.produce(records(topic, values...)...)
	return k.reading(topic).start(), topic, cut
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
					n, topic, cut := k.readingUpToACut("b", "c", "d")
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
		n, topic, cut := k.readingUpToACut("b", "c")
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
		n, topic, cut := k.readingUpToACut("b", "c")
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

func TestCutThatOnlyTheStoredIDsShowLosesNothing(t *testing.T) {
	long := numbered("old", firstReach+100)
	for name, c := range map[string]struct {
		lost, fresh []string
		idHeader    string
	}{
		"grown":                 {lost: []string{"b", "c", "d"}, fresh: []string{"x", "c", "y", "z"}},
		"partly grown":          {lost: []string{"b", "c", "d"}, fresh: []string{"x", "y"}},
		"long":                  {lost: long, fresh: numbered("new", len(long))},
		"with ids of their own": {lost: []string{"b", "c", "d"}, fresh: []string{"x", "y", "z", "w"}, idHeader: "id"},
	} {
		t.Run(name, func(t *testing.T) {
			withLossyFake(t, func(_ *testing.T, k *lossyCluster) {
				topic := k.topic(1)
				produce := func(at time.Time, values ...string) {
					made := records(topic, values...)
					for _, r := range made {
						r.Timestamp, r.Headers = at, []kgo.RecordHeader{{Key: "id", Value: r.Value}}
					}
					k.produce(made...)
				}
				produce(time.Now(), "a")
				cut := k.cutPoint()
				produce(time.Now(), c.lost...)
				n := k.reading(topic)
				n.source.IDHeader = c.idHeader
				n.start().pull(1 + len(c.lost))
				n.stop()

				cut()
				produce(time.Now().Add(-time.Hour), c.fresh...)
				n.start().awaitStopped(engine.Source, "cut back")
				n.resume(engine.Source, nil)
				n.expectInbox(c.fresh...)
				n.readAgainFromEarliest()
				n.expectNothingMore(topic)
			})
		})
	}
}

func TestCutBehindForgottenIDsIsReadAgainOnlyIfNothingShowsWhereItBegins(t *testing.T) {
	for name, c := range map[string]struct {
		age  time.Duration
		want []string
	}{
		"newer timestamps": {0, []string{"x", "y", "z"}},
		"older timestamps": {time.Hour, []string{"a", "x", "y", "z"}},
	} {
		t.Run(name, func(t *testing.T) {
			withLossyFake(t, func(_ *testing.T, k *lossyCluster) {
				n, topic, cut := k.readingUpToACut("b", "c")
				n.expectInbox("a", "b", "c")
				terms := engine.DefaultTerms()
				terms.Window.Time = 0
				n.parties = map[string]engine.Party{sender: {Terms: terms}, inbox: {}}
				n.start()
				time.Sleep(3 * time.Second) // The ids are forgotten.
				n.stop()

				cut()
				fresh := records(topic, "x", "y", "z")
				for _, r := range fresh {
					r.Timestamp = time.Now().Add(-c.age)
				}
				k.produce(fresh...)
				n.start().awaitStopped(engine.Source, "cut back")
				n.resume(engine.Source, nil)
				n.expectInbox(c.want...)
				n.expectNothingMore(topic)
			})
		})
	}
}
