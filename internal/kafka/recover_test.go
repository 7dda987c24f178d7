package kafka

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

var commitFaults = map[string]commitFault{"request lost": loseRequest, "reply lost": loseReply}

// crashInDoubt cuts the power of a node that has delivered a, and asked to commit b and c.
func crashInDoubt(k *testCluster, topic string, fault commitFault) *node {
	n := k.node(topic).start()
	n.deliver("orders", "a")
	k.failNextCommit(fault)
	n.accept("orders", "b", "c")
	k.eventually("the commit to fail", k.away.Load)
	n.expectStored("b", "c")
	n.disk = n.snapshot()
	n.stop()
	k.away.Store(false)
	return n
}

func TestDoubtfulCommitIsSettledByTheMark(t *testing.T) {
	for name, fault := range commitFaults {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				n := k.node("orders").start()
				n.deliver("orders", "a")
				k.failNextCommit(fault)
				n.accept("orders", "b", "c")
				time.Sleep(2 * stepTimeout)
				n.expectStored("b", "c")
				k.away.Store(false)
				n.deliver("orders", "d")
				k.expect("orders", "a", "b", "c", "d")
			})
		})
	}
}

func TestOpenTransactionOnTheStateTopicCannotHideTheMark(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		end := k.begin(records(k.stateTopic, "someone else's")...)
		k.failNextCommit(loseReply)
		n.accept("orders", "b")
		k.eventually("the commit to fail", k.away.Load)
		n.stop()
		k.away.Store(false)
		n.start().awaitDown("open transaction")
		n.expectStored("b")
		end(kgo.TryAbort)
		n.deliver("orders", "c")
		k.expect("orders", "a", "b", "c")
	})
}

func TestMarkIsFoundFarBackInTheStateTopic(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := crashInDoubt(k, "orders", loseReply)
		k.produce(records(k.stateTopic, numbered("other links' marks", 3000)...)...)
		n.start().deliver("orders", "d")
		k.expect("orders", "a", "b", "c", "d")
	})
}

func TestRewoundJournalStopsTheLinkUntilAnOperatorChooses(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		n.stop()
		older := n.snapshot()
		n.start().deliver("orders", "b", "c", "d")
		n.stop()

		// These take the numbers of b, c and d, and must not pass for them.
		n.disk = older
		n.start().accept("orders", "e", "f", "g", "h")
		n.awaitStopped(engine.Kafka, "older copy")
		n.expectStored("e")
		confirmed, _ := n.link.stream.Marks()
		n.resume(engine.Kafka, &link.Position{After: &confirmed})
		n.await("h", hop.Delivered)
		n.start().deliver("orders", "i")
		k.expect("orders", "a", "b", "c", "d", "e", "f", "g", "h", "i")
	})
}

func TestCopyFromBeforeARefusalDoesNotTakeTheMessageForDelivered(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		whileOffered := sync.OnceValue(n.snapshot)
		k.fake.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Produce}, Topic: bad, Err: kerr.InvalidRecord, Count: -1,
			When: func(kmsg.Request) bool { return whileOffered() != nil },
		})
		must(t, n.offer(message(bad, "g", "refused"), message(good, "g", "follower"), message(good, "h", "other")))
		n.await("other", hop.Delivered)
		n.stop()

		n.disk = whileOffered()
		n.start().awaitStopped(engine.Kafka, "older copy")
		n.expectStored("refused", "follower")
		n.resume(engine.Kafka, nil)
		n.awaitFailure("refused", hop.Refused)
		n.await("other", hop.Delivered)
		n.start().deliver(good, "after a restart")
	})
}

func TestLostMarkStopsTheLinkUntilAnOperatorChooses(t *testing.T) {
	for name, resend := range map[string]bool{"send again": true, "go on": false} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				n := k.node("orders").start()
				n.deliver("orders", "a", "b")
				n.stop()
				must(t, k.fake.DeleteTopic(k.stateTopic))
				n.start().accept("orders", "c")
				n.awaitStopped(engine.Kafka, "has no mark")
				k.expect("orders", "a", "b")

				after, _ := n.link.stream.Marks()
				want := []string{"a", "b", "c", "d"}
				if resend {
					after, want = 0, append([]string{"a", "b"}, want...)
				}
				n.resume(engine.Kafka, &link.Position{After: &after})
				n.await("c", hop.Delivered)
				n.start().deliver("orders", "d")
				k.expect("orders", want...)
			})
		})
	}
}

func TestNewStoreUnderAnOldNameSimplyStarts(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a", "b")
		n.disk = vfs.NewCrashableMem()
		n.start().deliver("orders", "c")
		k.expect("orders", "a", "b", "c")
		n.awaitLog("data directory is new")
	})
}

func TestLiveCopyOfTheStoreStopsTheLink(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		twin := k.node("orders")
		twin.name, twin.disk = n.name, n.snapshot()
		twin.start().deliver("orders", "twin's")
		// The twin's mark has this message's number.
		n.accept("orders", "b")
		n.awaitStopped(engine.Kafka, "copy of this data directory")
		n.start().awaitStopped(engine.Kafka, "copy of this data directory")
		n.expectStored("b")
		twin.stop()
		n.resume(engine.Kafka, nil)
		n.await("b", hop.Delivered)
		k.expect("orders", "a", "twin's", "b")
	})
}

// With nothing confirmed yet, a deleted mark would look like a link that has never sent.
func TestDisputedMarkStopsALinkThatHasConfirmedNothing(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		other := k.node("orders").start()
		other.deliver("orders", "creates the state topic")
		k.produce(newLedger(k.cluster(), n.engine, routeName).dispute())
		n.accept("orders", "perhaps sent before a power cut")
		n.awaitStopped(engine.Kafka, "copy of this data directory")
		n.expectStored("perhaps sent before a power cut")
	})
}

func TestReplacedNodeDoesNotSendOnAfterARefusal(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		good, bad := k.topic(1), k.topic(1)
		k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: bad, Err: kerr.InvalidRecord, Count: -1})
		n := k.node("").start()
		n.deliver(good, "first")
		// A replacement has recovered, and the node hears of a refusal before it hears that it is fenced.
		k.produce(newLedger(k.cluster(), n.engine, routeName).markRecord(2, 0))
		must(t, n.offer(message(good, "g", "sent by the replacement"), message(bad, "h", "refused")))
		n.awaitStopped(engine.Kafka, "a copy of this data directory")
		k.expect(good, "first")
	})
}

func TestStopFinishesTheOpenTransaction(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		committing := make(chan struct{})
		k.atCommit.Store(new(func() commitFault {
			close(committing)
			time.Sleep(stopGrace / 2)
			return loseNothing
		}))
		n.accept("orders", "b")
		<-committing
		n.stop()
		k.away.Store(true)
		if state := n.start().status("b").State; state != hop.Delivered {
			t.Errorf("the message is %s", state)
		}
		k.expect("orders", "a", "b")
	})
}

func TestStopDoesNotWaitForABrokerThatHangs(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		hanging := make(chan struct{})
		k.fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			close(hanging)
			return nil, nil, true
		})
		n.accept("orders", "b")
		<-hanging
		began := time.Now()
		n.stop()
		if took := time.Since(began); took > stopGrace+abortTimeout {
			t.Errorf("the stop took %s of virtual time", took)
		}
		n.start().await("b", hop.Delivered)
		k.expect("orders", "a", "b")
	})
}

func TestUnreadableMarkIsNotTakenForNone(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		n.deliver("orders", "a")
		k.produce(&kgo.Record{Topic: k.stateTopic, Key: []byte(n.link.ledger.markKey()), Value: []byte("{}")})
		n.start().accept("orders", "b")
		n.awaitDown("something other than a mark")
		k.expect("orders", "a")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Kafka)))
		n.resume(engine.Kafka, &link.Position{After: new(uint64(1))})
		n.await("b", hop.Delivered)
		k.expect("orders", "a", "b")
	})
}

func TestOldTransactionProtocolWorksAndIsWarnedOf(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := crashInDoubt(k, "orders", loseReply)
		n.start().deliver("orders", "d")
		k.expect("orders", "a", "b", "c", "d")
		if !strings.Contains(n.log.String(), "transaction.version is below 2") {
			t.Error("no warning")
		}
	}, kfake.MaxVersions(kversion.V3_7_0()))
}
