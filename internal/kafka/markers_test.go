//go:build real

package kafka

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafkatest"
)

// topicOn creates a topic whose one partition is on some brokers, all of which must be in sync.
func (k *testCluster) topicOn(name string, brokers ...int32) string {
	k.t.Helper()
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = name, -1, -1
	wanted.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: brokers}}
	wanted.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: minInSyncSetting, Value: new(strconv.Itoa(len(brokers)))}}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	response, err := request.RequestWith(k.t.Context(), k.client())
	must(k.t, err)
	must(k.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	return name
}

// holdCommit returns once the node's next commit has reached the network, which keeps it until release.
func (n *node) holdCommit(to string, ids ...string) (release func(commitFault)) {
	reached, decided := make(chan struct{}), make(chan commitFault, 1)
	n.kafka.atCommit.Store(new(func() commitFault {
		close(reached)
		select {
		case fault := <-decided:
			return fault
		case <-n.t.Context().Done():
			return loseRequest
		}
	}))
	n.accept(to, ids...)
	<-reached
	return func(fault commitFault) { decided <- fault }
}

// Each case ends a transaction while one of its partitions has no leader, so that Kafka 4.4 leaves it open there.
func TestRealKafkaThatSkipsAMarkerLosesAndDoublesNothing(t *testing.T) {
	brokers := kafkatest.Start(t, kafkatest.Options{Brokers: 3, Properties: map[string]string{"min.insync.replicas": "1"}})
	t.Parallel()
	direct := realCluster(t, brokers)
	client := direct.client()
	admin := kadm.NewClient(client)
	var coordinator kadm.FindCoordinatorResponse
	direct.eventually("a coordinator", func() bool {
		coordinator = admin.FindTxnCoordinators(t.Context(), "any")["any"]
		return coordinator.Err == nil
	})
	stays, leaves := coordinator.NodeID, (coordinator.NodeID+1)%3

	cases := []*struct {
		data, state int32
		commit      commitFault
		// byRecipient has the link find its topic again after a crash, with no configuration to name it.
		byRecipient bool
		// retaken has the abort come from taking the id again, as the client does by itself after a failed batch.
		retaken bool
		// tooFewReplicas leaves the partition its leader, which then takes no marker.
		tooFewReplicas bool

		node         *node
		topic, other string
		release      func(commitFault)
	}{
		{data: leaves, state: stays, commit: loseNothing},
		{data: leaves, state: stays, commit: loseReply, byRecipient: true},
		{data: leaves, state: stays, commit: loseRequest, byRecipient: true},
		{data: leaves, state: stays, commit: loseRequest, retaken: true},
		{data: stays, state: stays, commit: loseReply, byRecipient: true, tooFewReplicas: true},
		{data: stays, state: leaves, commit: loseReply},
		{data: stays, state: leaves, commit: loseRequest},
	}
	for _, c := range cases {
		k := realCluster(t, brokers)
		k.topicOn(k.stateTopic, c.state)
		replicas := []int32{c.data}
		if c.tooFewReplicas {
			replicas = append(replicas, leaves)
		}
		c.topic = k.topicOn(kafkatest.Name("topic"), replicas...)
		if c.node = k.node(c.topic); c.byRecipient {
			c.node.options.Topic = ""
			c.other = k.topicOn(kafkatest.Name("other"), stays)
		}
		c.node.start().deliver(c.topic, "a")
	}
	for _, c := range cases {
		c.release = c.node.holdCommit(c.topic, "b")
	}
	// The controller moves leaders away before the broker is gone, and a transaction has only so long.
	var stopping sync.WaitGroup
	stopping.Go(func() { brokers.Stop(int(leaves)) })
	direct.eventually("the partition to lose its leader", func() bool {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &cases[0].topic}}
		response, err := request.RequestWith(t.Context(), client.Broker(int(stays)))
		return err == nil && response.Topics[0].Partitions[0].Leader < 0
	})
	for _, c := range cases {
		c.release(c.commit)
	}
	for _, c := range cases {
		if k := c.node.kafka; c.commit != loseNothing {
			k.eventually("the commit to fail", k.away.Load)
			c.node.disk = c.node.snapshot()
			stopping.Go(c.node.stop)
		}
	}
	stopping.Wait()
	for _, c := range cases[1:] {
		if c.retaken {
			_, _, err := direct.client(kgo.TransactionalID(c.node.link.ledger.id)).ProducerID(t.Context())
			must(t, err)
			continue // An attempt that failed for want of the leader would abort again.
		}
		c.node.kafka.away.Store(false)
		c.node.start()
	}
	for _, c := range cases {
		c.node.kafka.eventually("the transaction to be over", func() bool {
			described, err := admin.DescribeTransactions(t.Context(), c.node.link.ledger.id)
			over := []string{"CompleteCommit", "CompleteAbort", "Empty"}
			if c.tooFewReplicas {
				over = append(over, "PrepareCommit")
			}
			return err == nil && slices.Contains(over, described[c.node.link.ledger.id].State)
		})
	}
	for _, c := range cases {
		if c.byRecipient {
			// These commit under a spare id, and the usual one keeps its decision.
			c.node.deliver(c.other, "meanwhile")
			c.node.crash().deliver(c.other, "after a crash")
		}
	}
	must(t, brokers.Restart(t.Context(), int(leaves)))
	for _, c := range cases {
		if c.retaken {
			c.node.kafka.away.Store(false)
			c.node.start()
		}
	}

	// The next marker would end what was left open. After a commit, let that be an abort's.
	for _, c := range cases {
		k := c.node.kafka
		c.node.await("b", hop.Delivered)
		c.node.awaitLink(engine.Kafka, engine.Up, "")
		c.node.holdCommit(c.topic, "c")(loseRequest)
		k.eventually("the commit to fail", k.away.Load)
		stopping.Go(c.node.stop)
	}
	stopping.Wait()
	for _, c := range cases {
		c.node.kafka.away.Store(false)
		c.node.start()
	}
	for i, c := range cases {
		c.node.deliver(c.topic, "d")
		var got []string
		for _, r := range c.node.kafka.committed(c.topic) {
			got = append(got, string(r.Value))
		}
		if want := []string{"a", "b", "c", "d"}; !slices.Equal(got, want) {
			t.Errorf("in case %d the topic holds %q, want %q", i, got, want)
		}
	}
}
