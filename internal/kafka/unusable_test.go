package kafka

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// nodeForAMissingTopic returns a node whose link is like that of a party's subscription.
func (k *testCluster) nodeForAMissingTopic() *node {
	n := k.nodeForAnyName()
	n.options.Topic = "late"
	return n
}

func TestLinkWhoseTopicIsMissingLeavesTheStateTopicAlone(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		uses := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID, kmsg.Produce, kmsg.Fetch}, Observe: true, Count: -1})
		n := k.nodeForAMissingTopic().start()
		n.accept("orders", "a")
		time.Sleep(time.Minute)
		n.awaitDown("does not exist")
		if uses.Hits() > 0 {
			t.Errorf("it made %d requests to fence, write or read", uses.Hits())
		}
		must(t, k.fake.CreateTopic("late", 1, nil))
		n.await("a", hop.Delivered)
		k.expect("late", "a")
	})
}

func TestLinkWhoseTopicIsMissingIsUpOnceNothingWaits(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.nodeForAMissingTopic().start()
		m := message("orders", "g", "a")
		m.Expires = time.Now().Add(time.Minute)
		must(t, n.offer(m))
		n.awaitDown("does not exist")
		n.awaitLink(engine.Kafka, engine.Up, "")
	})
}

func TestLinkWhoseTopicIsDeniedStillSettlesItsDoubt(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := crashInDoubt(k, "orders", loseReply)
		k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "orders", Err: kerr.TopicAuthorizationFailed, Count: -1})
		n.start().accept("orders", "d")
		n.await("c", hop.Delivered)
		n.awaitDown("The link needs these ACLs")
		commits := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
		time.Sleep(time.Minute)
		if commits.Hits() > 2 {
			t.Errorf("it went on to commit %d times", commits.Hits())
		}
	})
}

func TestFailingLinkReadsTheStateTopicsPastOnlyOnce(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.stateTopic = k.topic(1, "cleanup.policy", "compact")
		k.produce(records(k.stateTopic, numbered("other links' marks", 3000)...)...)
		n := k.node(k.topic(1))
		n.options.PinPartitions = 2
		n.start().accept("orders", "a")
		n.awaitDown("pinned to 2")
		var fromStart atomic.Int64
		k.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
			k.fake.KeepControl()
			for _, topic := range request.(*kmsg.FetchRequest).Topics {
				if topic.Partitions[0].FetchOffset == 0 {
					fromStart.Add(1)
				}
			}
			return nil, nil, false
		})
		time.Sleep(20 * time.Second)
		if fromStart.Load() > 0 {
			t.Errorf("it read from the start %d times more", fromStart.Load())
		}
	})
}
