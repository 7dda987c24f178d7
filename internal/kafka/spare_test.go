package kafka

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/journal"
)

// crash starts the node again on what a power cut would leave.
func (n *node) crash() *node {
	n.disk = n.snapshot()
	return n.start()
}

// watchRepeats returns a function that lists how the empty transactions on a topic have been ended: true for a commit.
// kfake skips no marker, so a stranger's open transaction stands in for one that the link has left there.
func (k *testCluster) watchRepeats(topic string) func() []bool {
	k.begin(records(topic, "left open")...)
	var mu sync.Mutex
	var decisions []bool
	repeating := map[string]bool{}
	k.fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		switch r := request.(type) {
		case *kmsg.AddPartitionsToTxnRequest:
			repeating[r.TransactionalID] = slices.ContainsFunc(r.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return t.Topic == topic })
		case *kmsg.EndTxnRequest:
			if repeating[r.TransactionalID] && r.TransactionalID[len(r.TransactionalID)-2] != ';' {
				decisions = append(decisions, r.Commit)
			}
			delete(repeating, r.TransactionalID)
		}
		return nil, nil, false
	})
	return func() []bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(decisions)
	}
}

func TestDecisionForAPartitionWithoutALeaderOutlivesTheJournalAndStopsNoOtherTopic(t *testing.T) {
	for name, fault := range map[string]commitFault{"commit": loseReply, "abort": loseRequest} {
		for _, wiped := range []bool{false, true} {
			t.Run(name+map[bool]string{true: ", and the disk is lost"}[wiped], func(t *testing.T) {
				withFake(t, func(t *testing.T, k *testCluster) {
					strike := withoutLeader(k)
					good, bad := k.topic(1), k.topic(1)
					n := k.node("").start()
					n.deliver(bad, "a")
					repeats := k.watchRepeats(bad)
					k.failNextCommit(fault)
					n.accept(bad, "in doubt")
					k.eventually("the commit to fail", k.away.Load)
					mend := strike(bad)
					n.crash()
					k.away.Store(false)

					n.deliver(good, "b")
					n.awaitDown(bad + "/0")
					if wiped {
						n.disk = vfs.NewCrashableMem()
						n.start()
					}
					// The spare id's own last decision is the other one.
					k.failNextCommit(map[commitFault]commitFault{loseReply: loseRequest, loseRequest: loseReply}[fault])
					n.accept(good, "c")
					k.eventually("the commit to fail", k.away.Load)
					n.crash()
					k.away.Store(false)
					n.await("c", hop.Delivered)

					// The link has nothing more to send when the leader comes back.
					n.start().awaitDown(bad + "/0")
					mend()
					n.awaitLink(engine.Kafka, engine.Up, "")
					if got := repeats(); len(got) == 0 || got[0] != (fault == loseReply) {
						t.Errorf("the decisions that were made again are commits: %v", got)
					}
					k.expect(good, "b", "c")
				})
			})
		}
	}
}

func TestLinkThatLeftNothingOpenNeedsNoSpareID(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		n.deliver(bad, "a")
		strike(bad)
		for _, id := range numbered("m", spareIDs+2) {
			n.start().deliver(good, id)
		}
		n.awaitLink(engine.Kafka, engine.Up, "")
	})
}

func TestLinkWithoutASpareIDWaitsAndNamesThePartition(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		n.deliver(bad, "a")
		mend := strike(bad)
		ids := numbered("m", spareIDs)
		for _, id := range ids {
			n.crash().deliver(good, id)
		}
		n.crash().accept(good, "waits")
		n.awaitDown(bad + "/0], which have no leader. The link has no spare")
		n.expectStored("waits")
		mend()
		n.await("waits", hop.Delivered)
		k.expect(good, append(ids, "waits")...)

		// All ids are free again.
		strike(bad)
		for _, id := range numbered("again", spareIDs) {
			n.crash().deliver(good, id)
		}
	})
}

func TestProducerUnderASpareIDIsFencedToo(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		n := k.node("").start()
		rival := k.client(kgo.TransactionalID(n.link.ids()[spareIDs]), kgo.TransactionTimeout(10*time.Minute))
		must(t, rival.BeginTransaction())
		must(t, rival.ProduceSync(t.Context(), records(topic, "rival")...).FirstErr())
		n.deliver(topic, "a")
		if rival.EndTransaction(t.Context(), kgo.TryCommit) == nil {
			t.Error("the earlier producer could still commit")
		}
		k.expect(topic, "a")
	})
}

// A partition with too few replicas in sync takes no marker, and its coordinator tries for ever.
func TestMarkersThatCannotBeWrittenStopNoOtherTopic(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		n.deliver(bad, "a")
		id, mendedAt := n.link.ledger.id, time.Now().Add(time.Minute)
		k.fake.ControlKey(int16(kmsg.DescribeTransactions), func(request kmsg.Request) (kmsg.Response, error, bool) {
			k.fake.KeepControl()
			asked := request.(*kmsg.DescribeTransactionsRequest).TransactionalIDs
			if !slices.Contains(asked, id) || time.Now().After(mendedAt) {
				return nil, nil, false
			}
			response := request.ResponseKind().(*kmsg.DescribeTransactionsResponse)
			response.TransactionStates = []kmsg.DescribeTransactionsResponseTransactionState{{
				TransactionalID: id, State: "PrepareCommit",
				Topics: []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: bad, Partitions: []int32{0}}},
			}}
			return response, nil, true
		})
		n.accept(bad, "b")
		n.deliver(good, "c")
		n.awaitDown(bad + "/0")
		if time.Now().After(mendedAt) {
			t.Error("the other topic has waited for the markers")
		}
		n.awaitLink(engine.Kafka, engine.Up, "")
		k.expect(bad, "a", "b")
		k.expect(good, "c")
	})
}

func TestLinkThatMayUseOnlyItsUsualIDWorksAndSaysWhatItLacks(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		for _, id := range n.link.ids()[1:] {
			k.fake.Fault(kfake.Fault{TxnID: id, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
		}
		n.deliver(bad, "a")
		mend := strike(bad)
		n.crash().accept(good, "b")
		n.awaitDown("needs Write on transactional id")
		mend()
		n.await("b", hop.Delivered)
	})
}

func TestRouteIsNotRemovedWhileItsTransactionMayBeOpen(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		n.deliver(bad, "a")
		mend := strike(bad)
		n.crash().deliver(good, "b")

		withoutRoute := engine.Config{Defaults: engine.DefaultTerms()}
		reload := func() error {
			_, err := n.engine.Reconfigure(t.Context(), "operator", "", withoutRoute, time.Second)
			return err
		}
		start := func() error {
			ctx := host.With(t.Context(), host.Host{Disk: n.snapshot()})
			j, err := journal.Open(ctx, journal.Options{Dir: "data", Node: n.name})
			must(t, err)
			defer j.Close()
			e, err := engine.Open(ctx, j, withoutRoute)
			if err == nil {
				e.Close()
			}
			return err
		}
		for _, err := range []error{start(), reload()} {
			if err == nil || !strings.Contains(err.Error(), bad+"/0") {
				t.Fatalf("removing the route gave %v", err)
			}
		}
		mend()
		n.awaitLink(engine.Kafka, engine.Up, "")
		must(t, start())
		must(t, reload())
	})
}
