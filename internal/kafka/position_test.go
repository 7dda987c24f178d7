package kafka

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/journal"
)

func TestAllThatAnOlderCopyAcceptsArrivesHoweverItIsResumed(t *testing.T) {
	for name, position := range map[string]*link.Position{
		"plainly":               nil,
		"after Kafka's mark":    {After: new(uint64(400))},
		"after the queue's end": {After: new(uint64(600))},
	} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				first, lost, fresh := numbered("first", 100), numbered("lost", 300), numbered("new", 500)
				n := k.node("orders").start()
				n.deliver("orders", first...)
				n.stop()
				older := n.snapshot()
				n.start().deliver("orders", lost...)
				n.stop()

				n.disk = older
				n.start().accept("orders", fresh...)
				n.awaitStopped(engine.Kafka, "older copy")
				n.expectStored(fresh[0])
				n.start().resume(engine.Kafka, position)
				n.await(fresh[499], hop.Delivered)
				n.start().deliver("orders", "last")
				k.expect("orders", slices.Concat(first, lost, fresh, []string{"last"})...)
			})
		})
	}
}

func TestPositionOfAPausedLinkPassesNothingThatWasNeverOffered(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Kafka)))
		n.accept("orders", "b", "c")
		n.resume(engine.Kafka, &link.Position{After: new(uint64(3))})
		n.await("c", hop.Delivered)
		k.expect("orders", "a", "b", "c")
	})
}

// copyAtCommit delivers messages, and returns a copy of the disk from the moment before their commit.
func (n *node) copyAtCommit(ids ...string) (copied *vfs.MemFS) {
	n.kafka.atCommit.Store(new(func() commitFault {
		copied = n.snapshot()
		return loseNothing
	}))
	n.deliver("orders", ids...)
	return copied
}

func TestOlderCopyDoesNotRepeatWhatItsOwnRunIsKnownToHaveCommitted(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		older := n.copyAtCommit("b", "c")
		n.deliver("orders", "d")
		n.start().deliver("orders", "e")
		n.stop()

		n.disk = older
		n.start().accept("orders", "f")
		n.awaitStopped(engine.Kafka, "older copy")
		n.resume(engine.Kafka, nil)
		n.await("f", hop.Delivered)
		k.expect("orders", "a", "b", "c", "d", "e", "f")
	})
}

// Both directories have a message number 2, and Kafka's mark is that of the other's.
func TestMarkThatAnotherCopyWroteSettlesNoDoubt(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		older := n.snapshot()
		k.failNextCommit(loseRequest)
		n.accept("orders", "in doubt")
		k.eventually("the commit to fail", k.away.Load)
		newer := n.snapshot()
		n.stop()
		k.away.Store(false)

		n.disk = older
		n.start().deliver("orders", "the older copy's")
		n.stop()

		n.disk = newer
		n.start().awaitStopped(engine.Kafka, "copy")
		n.resume(engine.Kafka, nil)
		n.await("in doubt", hop.Delivered)
		k.expect("orders", "a", "the older copy's", "in doubt")
	})
}

func TestRestoredLinkSettlesItsDoubtByTheOldStoresMark(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		var archive bytes.Buffer
		k.atCommit.Store(new(func() commitFault {
			err := n.engine.Backup(t.Context(), "operator", func(j *journal.Journal, now time.Time, goOn func() error) error {
				return backup.Write(&archive, j, now, goOn)
			})
			if err != nil {
				t.Error(err)
			}
			return loseNothing
		}))
		n.deliver("orders", "b", "c")
		n.deliver("orders", "d")
		n.stop()

		n.disk = vfs.NewCrashableMem()
		_, _, err := backup.Restore(host.With(t.Context(), host.Host{Disk: n.disk}), &archive, "data")
		must(t, err)
		n.start().accept("orders", "e")
		n.awaitStopped(engine.Kafka, "restored")
		n.resume(engine.Kafka, nil)
		n.await("e", hop.Delivered)
		k.expect("orders", "a", "b", "c", "d", "e")
	})
}

func TestPlainResumeSendsAgainWhatKafkaHasLost(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a", "b")
		n.stop()
		must(t, k.fake.DeleteTopic(k.stateTopic))
		must(t, k.fake.DeleteTopic("orders"))
		n.start().accept("orders", "c")
		n.awaitStopped(engine.Kafka, "has no mark")
		n.resume(engine.Kafka, nil)
		n.await("c", hop.Delivered)
		k.expect("orders", "a", "b", "c")
	})
}

func TestPlainResumeRepeatsNothingOnceTheRightStateTopicIsBack(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := crashInDoubt(k, "orders", loseReply)
		k.stateTopic = "mistyped"
		n.start().awaitStopped(engine.Kafka, "has no mark")
		k.stateTopic = DefaultStateTopic
		n.start().resume(engine.Kafka, nil)
		n.deliver("orders", "d")
		k.expect("orders", "a", "b", "c", "d")
	})
}
