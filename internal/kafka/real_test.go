//go:build real

package kafka

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/link"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

func realCluster(t *testing.T, brokers *kafkatest.Cluster) *testCluster {
	return &testCluster{
		t: t, brokers: brokers.Addrs, stateTopic: kafkatest.Name("state"), direct: brokers.ClientOptions(),
		network: new(net.Dialer).DialContext, patience: 90 * time.Second,
	}
}

func sharedKafka(t *testing.T) *testCluster {
	t.Helper()
	brokers := kafkatest.Shared(t)
	t.Parallel()
	return realCluster(t, brokers)
}

func TestRealKafkaHoldsEachMessageOnceAfterACrashInDoubt(t *testing.T) {
	for name, fault := range commitFaults {
		t.Run(name, func(t *testing.T) {
			k := sharedKafka(t)
			topic := kafkatest.Name("created")
			crashInDoubt(k, topic, fault).start().deliver("orders", "d")
			k.expect(topic, "a", "b", "c", "d")
		})
	}
}

func TestRealKafkaFencesADelayedCommitAndTwoNodesWithOneNameAreNoticed(t *testing.T) {
	k := sharedKafka(t)
	topic := k.topic(1)
	first, second := k.node(topic).start(), k.node(topic)
	first.deliver("orders", "a")
	delayed, release := make(chan struct{}), make(chan struct{})
	k.atCommit.Store(new(func() commitFault {
		close(delayed)
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return loseNothing
	}))
	first.accept("orders", "b")
	<-delayed
	second.name = first.name
	second.start().deliver("orders", "second's")
	close(release)

	first.await("b", hop.Delivered)
	k.expect(topic, "a", "second's", "b")
	first.awaitDown("another running node is also named")
}

// The partitions follow from the hashes in Kafka's own UtilsTest.
func TestRealKafkaHasEachGroupWhereTheJavaClientWouldPutIt(t *testing.T) {
	k := sharedKafka(t)
	topic := kafkatest.Name("created")
	n := k.node(topic).start()
	want := map[string]int32{"21": 0, "foobar": 6, "abc": 3, "a-little-bit-long-string": 8}
	for group := range want {
		must(t, n.offer(message("orders", group, group)))
		n.await(group, hop.Delivered)
	}
	for _, r := range k.committed(topic) {
		if r.Partition == want[string(r.Key)] {
			delete(want, string(r.Key))
		}
	}
	if len(want) > 0 {
		t.Errorf("not on their partitions: %v", want)
	}
}

func TestRealKafkaRefusesOneRecordAndTakesTheRest(t *testing.T) {
	k := sharedKafka(t)
	topic := k.topic(1, "cleanup.policy", "compact")
	n := k.node(topic).start()
	ids := numbered("m", 9)
	var messages []link.Submission
	for _, id := range ids {
		messages = append(messages, message("orders", id, id))
	}
	messages[4].Group = "" // A compacted topic takes no record without a key.
	must(t, n.offer(messages...))
	n.awaitFailure(ids[4], hop.Refused)
	n.await(ids[8], hop.Delivered)
	k.expect(topic, append(ids[:4], ids[5:]...)...)
}

func TestRealKafkaTakesTheLargestMessageThatTheDoorAdmits(t *testing.T) {
	k := sharedKafka(t)
	n := k.node(k.topic(1)).start()
	m := message("orders", "g", "largest")
	m.Properties = map[string]string{"long": strings.Repeat("x", 8000)}
	size := defaultRecordBytes - int(recordBytes(&m.Envelope, 0))
	if err := n.offer(sized(m, size+1)); hop.CodeOf(err) != hop.TooLarge {
		t.Fatalf("one byte more: %v", err)
	}
	must(t, n.offer(sized(m, size)))
	n.await("largest", hop.Delivered)
}

func TestRealKafkaSourceTakesCommittedRecordsOnce(t *testing.T) {
	takesCommittedRecordsOnce(sharedKafka(t))
}

func TestRealKafkaThatIsBusyTurnsNoTransactionAway(t *testing.T) {
	// This broker turns a transaction away at once while the last one's markers are being written,
	// as a busy one does after 100 ms.
	k := realCluster(t, kafkatest.Start(t, kafkatest.Options{Properties: map[string]string{"add.partitions.to.txn.retry.backoff.max.ms": "0"}}))
	var count turnedAway
	n := k.node(k.topic(50))
	n.tuning = []kgo.Opt{kgo.WithLogger(&count)}
	n.start()
	for round := range 50 {
		var messages []link.Submission
		for _, id := range numbered(fmt.Sprint(round, "-"), 50) {
			messages = append(messages, message("orders", "", id))
		}
		must(t, n.offer(messages...))
		n.await(messages[len(messages)-1].ID, hop.Delivered)
	}
	if count.Load() > 0 {
		t.Errorf("%d requests were turned away", count.Load())
	}
}

func TestRealKafkaNeedsExactlyTheDocumentedRights(t *testing.T) {
	const user, password = "relay", "its-password"
	brokers := kafkatest.Start(t, kafkatest.Options{Secure: true, Users: map[string]string{user: password}})
	k := realCluster(t, brokers)
	as := func(mechanism Mechanism, password string) func() *Cluster {
		return func() *Cluster {
			return &Cluster{Brokers: k.brokers, StateTopic: k.stateTopic, TLS: brokers.Authority.ClientConfig(), SASL: &SASL{mechanism, user, password}}
		}
	}
	admin := k.admin()
	allow := func(acl *kadm.ACLBuilder, operation kadm.ACLOperation) {
		t.Helper()
		created, err := admin.CreateACLs(t.Context(), acl.Allow("User:"+user).AllowHosts().Operations(operation))
		must(t, err)
		must(t, created[0].Err)
	}
	onTopic := func(name string) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(name).ResourcePatternType(kadm.ACLPatternLiteral)
	}

	n := k.node("orders")
	n.cluster = as(Plain, "a wrong password")
	n.start().accept("orders", "a")
	n.awaitDown("SASL_AUTHENTICATION_FAILED")
	needs := Needs{Links: []LinkOptions{{Name: "out", Topic: "orders"}}}
	expectFinding(t, n, needs, checkup.Failure, "kafka.sasl")

	// Each right is granted only once the link has said that it misses it.
	n.cluster = as(ScramSHA512, password)
	allowWriting := func(topic string) {
		n.awaitDown(fmt.Sprintf("looking up topic %q", topic))
		expectFinding(t, n, needs, checkup.Failure, "--operation Write --topic "+topic)
		allow(onTopic(topic), kadm.OpWrite)
		n.awaitDown(fmt.Sprintf("creating topic %q", topic))
		expectFinding(t, n, needs, checkup.Failure, "--operation Create --topic "+topic)
		allow(onTopic(topic), kadm.OpCreate)
	}
	allowDescribing := func(topic string) {
		n.awaitLog(topic + `\" cannot be checked: grant DescribeConfigs`)
		expectFinding(t, n, needs, checkup.Warning, "--operation DescribeConfigs --topic "+topic)
		allow(onTopic(topic), kadm.OpDescribeConfigs)
	}
	n.start()
	allowWriting("orders")
	n.awaitDown(`taking transactional id "relay/` + n.name)
	n.awaitDown("The link needs these ACLs")
	expectFinding(t, n, needs, checkup.Failure, "--operation Write --transactional-id relay/"+n.name+"/ ")
	// The right to see the id is not the right to write it.
	allow(kadm.NewACLs().TransactionalIDs("relay/"+n.name+"/").ResourcePatternType(kadm.ACLPatternPrefixed), kadm.OpDescribe)
	expectFinding(t, n, needs, checkup.Failure, "may not be written")
	allow(kadm.NewACLs().TransactionalIDs("relay/"+n.name+"/").ResourcePatternType(kadm.ACLPatternPrefixed), kadm.OpWrite)
	allowWriting(k.stateTopic)
	allowDescribing(k.stateTopic)
	n.awaitDown("reading the mark")
	expectFinding(t, n, needs, checkup.Failure, "--operation Read --topic "+k.stateTopic)
	allow(onTopic(k.stateTopic), kadm.OpRead)
	allowDescribing("orders")
	n.await("a", hop.Delivered)

	invoices := k.topic(1)
	k.produce(records(invoices, "invoice")...)
	n.stop()
	n.source, n.cluster = &Source{Topic: invoices, To: inbox}, as(ScramSHA256, password)
	warnings := strings.Count(n.log.String(), "DescribeConfigs")
	n.start().awaitLink(engine.Source, engine.Down, "needs this ACL: Read")
	needs.Sources = []string{invoices}
	expectFinding(t, n, needs, checkup.Failure, "--operation Read --topic "+invoices)
	allow(onTopic(invoices), kadm.OpRead)
	n.expectInbox("invoice")

	n.cluster = as(Plain, password)
	n.start().deliver("orders", "b")
	producers := func() string {
		described, err := admin.DescribeTransactions(t.Context(), "relay/"+n.name+"/out")
		must(t, err)
		found := described.Sorted()[0]
		must(t, found.Err)
		return fmt.Sprint(found.ProducerID, found.ProducerEpoch)
	}
	before := producers()
	if found := examined(t, n, needs, checkup.Failure); found != "" || producers() != before {
		t.Errorf("with every right: %s; the producer was %s, and is %s", found, before, producers())
	}
	k.expect("orders", "a", "b")
	if strings.Count(n.log.String(), "DescribeConfigs") > warnings || strings.Contains(n.log.String(), password) {
		t.Error("the log still asks for a right, or shows the password")
	}
	if strings.Contains(n.log.String(), "transaction.version") || strings.Contains(n.log.String(), "cleanup.policy") {
		t.Error("the log warns of what is in order")
	}
}

func TestRealKafkaCarriesAHopBetweenPeers(t *testing.T) {
	keepsIdentityOrderAndTrail(t, sharedKafka(t))
}
