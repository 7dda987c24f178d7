//go:build real

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

const routeConfig = `
node: edge
kafka: {brokers: [%q]}
parties:
  acme: {token: %q, may_send_to: [orders]}
routes:
  - {to: orders, kafka: {topic: %s}}
`

func TestMessagesReachKafkaOnceAndInOrderThroughKillsAndAnOutage(t *testing.T) {
	const token = "acme-token-for-this-test"
	t.Parallel()
	cluster := kafkatest.Start(t, kafkatest.Options{})
	topic := cluster.Topic(t, partitions)
	node := nodeproc.Start(t, nodeproc.Options{Config: fmt.Sprintf(routeConfig, strings.Join(cluster.Addrs, ","), token, topic)})
	r := routeRun{run: newRun(t), cluster: cluster, admin: cluster.Admin(t), topic: topic, acme: partner.New(node.URL, token)}
	kill := func() { r.must(node.Crash(r.ctx)) }
	tenth := messages / 10

	// Waiting for delivery makes sure that the next fault meets a link at work.
	r.sendThrough(2*tenth, kill)
	r.awaitDelivery()
	r.sendThrough(2*tenth, kill)
	r.awaitDelivery()

	// Intake goes on with the broker gone, and a node starts without it.
	beforeOutage := r.records()
	r.sendThrough(tenth, func() { cluster.Stop() })
	r.sendThrough(3*tenth, kill)
	if receipt, err := r.acme.Status(r.ctx, r.plan.Message(r.sent-1).ID); err != nil || receipt.State != "stored" {
		t.Errorf("with no broker, a message is %q (%v)", receipt.State, err)
	}

	// This kill comes as the backlog begins to drain. At most a tenth reached the broker as it stopped.
	r.must(cluster.Restart(r.ctx))
	r.must(testkit.Await(r.ctx, func() bool { return r.records() >= beforeOutage+2*tenth }))
	kill()
	r.awaitDelivery()

	r.sendThrough(2*tenth, kill)
	r.repeatSome()
	r.awaitDelivery()
	r.must(node.Shutdown())

	t.Logf("clients repeated %d requests", r.acme.Retries())
	if r.acme.Retries() == 0 {
		t.Error("no kill met a client")
	}
	r.readTopic()
	r.judge(messages)
}

type routeRun struct {
	*run
	cluster *kafkatest.Cluster
	admin   *kadm.Client
	topic   string
	acme    *partner.Client
	sent    int
}

// sendThrough sends the next count messages, and lets fault strike when half are acknowledged.
func (r *routeRun) sendThrough(count int, fault func()) {
	r.t.Helper()
	const clients = 50
	span := workload.Span{From: r.sent, To: r.sent + count}
	wait := r.background(func() error { return r.plan.Send(r.ctx, r.history, span, clients, r.acme.To("orders")) })
	r.must(testkit.Await(r.ctx, func() bool { return r.acknowledged() >= span.Middle() }))
	fault()
	wait()
	r.sent = span.To
}

// awaitDelivery waits until the node says that the last message of each group is delivered.
func (r *routeRun) awaitDelivery() {
	r.t.Helper()
	for number := r.sent - groups; number < r.sent; number++ {
		r.must(r.acme.AwaitDelivered(r.ctx, r.plan.Message(number).ID))
	}
}

// records counts what the topic holds, committed or not, once every partition answers.
func (r *routeRun) records() (total int) {
	r.t.Helper()
	var ends kadm.ListedOffsets
	r.must(testkit.Await(r.ctx, func() bool {
		var err error
		ends, err = r.admin.ListEndOffsets(r.ctx, r.topic)
		return err == nil && ends.Error() == nil
	}))
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	return total
}

// repeatSome sends messages from all through the run again, as a client that lost its receipts would.
func (r *routeRun) repeatSome() {
	r.t.Helper()
	for number := 0; number < r.sent; number += messages/200 - 1 {
		receipt, err := r.acme.Send(r.ctx, "orders", r.plan.Message(number))
		r.must(err)
		if !receipt.Duplicate {
			r.t.Errorf("the repeat of %s was taken for a new message", receipt.ID)
		}
	}
}

func (r *routeRun) readTopic() {
	r.t.Helper()
	misplaced := 0
	r.must(r.cluster.ReadCommitted(r.ctx, r.topic, func(record kafkatest.Record) {
		r.history.Received(workload.Message{ID: record.Headers["relay-id"], Group: string(record.Key), Payload: record.Value})
		if record.Partition != record.JavaPartition {
			misplaced++
		}
	}))
	if misplaced > 0 {
		r.t.Errorf("%d records are not on the partition that the Java client would choose", misplaced)
	}
}
