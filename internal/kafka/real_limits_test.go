//go:build real

package kafka

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/kafkatest"
)

func TestRealKafkaWithABrokerDownGivesNewTopicsThreeReplicas(t *testing.T) {
	brokers := kafkatest.Start(t, kafkatest.Options{Brokers: 3, Properties: map[string]string{minInSyncSetting: "1"}})
	k := realCluster(t, brokers)
	// Kafka makes its log of transactions only while all three are up.
	k.begin(records(k.topic(1), "first")...)(true)
	brokers.Stop(2)
	admin := k.admin()
	k.eventually("the broker to leave", func() bool {
		listed, err := admin.BrokerMetadata(t.Context())
		return err == nil && len(listed.Brokers) == 2
	})
	k.node("orders").start().deliver("orders", "a")
	k.expectReplicas("orders", 3, "2")
	k.expectReplicas(k.stateTopic, 3, "2")
}

func TestRealKafkaWithAQuotaTimesNoTransactionOut(t *testing.T) {
	// A quota is for every client that is called relay, so this broker cannot be shared.
	k := realCluster(t, kafkatest.Start(t, kafkatest.Options{}))
	altered, err := k.admin().AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("relay")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 256 << 10}},
	}})
	must(t, err)
	must(t, altered[0].Err)
	n := k.node(k.topic(1)).start()
	ids, began := numbered("m", 128), time.Now()
	n.acceptSized("orders", 64<<10, ids...)
	n.await(ids[len(ids)-1], hop.Delivered)
	t.Logf("8 MiB took %v", time.Since(began))
	n.expectNeverDown()
	k.expect(n.options.Topic, ids...)
}

// The broker creates any topic that a client's request allows it to.
func TestRealKafkaMakesNoTopicOfATypo(t *testing.T) {
	k := sharedKafka(t)
	typo, orders := kafkatest.Name("typo"), k.topic(1)
	n := k.nodeForAnyName().start()
	n.accept(typo, "mistyped")
	n.deliver(orders, "right")
	n.awaitFailure("mistyped", hop.UnknownRecipient)
	if _, err := describeTopic(t.Context(), k.client(), typo); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("looking the topic up gave %v", err)
	}
}
