package kafka

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// expectReplicas checks how a topic was created. An inSync of "" stands for whatever the broker chooses.
func (k *testCluster) expectReplicas(name string, replicas int, inSync string) {
	k.t.Helper()
	client := k.client()
	found, err := describeTopic(k.t.Context(), client, name)
	must(k.t, err)
	settings, err := topicSettings(k.t.Context(), client, name)
	must(k.t, err)
	if found.replicas != replicas || inSync != "" && settings[minInSyncSetting] != inSync {
		k.t.Errorf("topic %s has %d replicas and %s=%s, want %d and %s", name, found.replicas, minInSyncSetting, settings[minInSyncSetting], replicas, inSync)
	}
}

// hideABroker leaves a broker out of every list of brokers, as Kafka does with one that is down, until the
// result is called. The one topic that the lists show has a replica on it.
func (k *testCluster) hideABroker() (show func()) {
	k.topic(1)
	listed, err := kmsg.NewPtrMetadataRequest().RequestWith(k.t.Context(), k.client())
	must(k.t, err)
	hidden := slices.IndexFunc(listed.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID != listed.ControllerID })
	listed.Brokers = slices.Delete(listed.Brokers, hidden, hidden+1)
	var shown atomic.Bool
	k.fake.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.fake.KeepControl()
		return listed, nil, !shown.Load()
	})
	return func() { shown.Store(true) }
}

func TestTopicCreatedWhileABrokerIsDownHasThreeReplicas(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		show := k.hideABroker()
		must(t, k.cluster().createTopic(t.Context(), k.client(), "orders", 1, nil, forReal))
		show()
		k.expectReplicas("orders", 3, "2")
	}, kfake.Ports(9092, 9093, 9094))
}

// Kafka with ZooKeeper puts no replica on a broker that is down.
func TestTopicWaitsForABrokerThatTheClusterWillNotDoWithout(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.hideABroker()
		k.fake.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.InvalidReplicationFactor, Count: -1,
			When: func(request kmsg.Request) bool {
				return request.(*kmsg.CreateTopicsRequest).Topics[0].ReplicationFactor > 2
			},
		})
		err := k.cluster().createTopic(t.Context(), k.client(), "orders", 1, nil, forReal)
		if err == nil || !strings.Contains(err.Error(), "has had 3 brokers") {
			t.Errorf("creating the topic gave %v", err)
		}
	}, kfake.Ports(9092, 9093, 9094))
}

func TestSmallClusterGetsAReplicaOnEachBroker(t *testing.T) {
	for _, ports := range [][]int{{9092}, {9092, 9093}} {
		t.Run(fmt.Sprint(len(ports)), func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				k.node("orders").start().deliver("orders", "a")
				k.expectReplicas("orders", len(ports), "")
			}, kfake.Ports(ports...))
		})
	}
}
