//go:build real

package e2e

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

const sourceConfig = `
node: edge
kafka: {brokers: %s}
parties:
  acme: {token: %q}
routes:
  - {to: acme, mailbox: {}}
sources:
  - {kafka: {topic: %s}, from: erp, to: acme}
`

func TestRecordsReachAMailboxOnceAndInOrderThroughKills(t *testing.T) {
	const (
		token   = "acme-token-for-this-test"
		readers = 2
		kills   = 5
	)
	t.Parallel()
	cluster := kafkatest.Shared(t)
	topic := cluster.Topic(t, partitions)
	brokers, err := json.Marshal(cluster.Addrs)
	if err != nil {
		t.Fatal(err)
	}
	node := nodeproc.Start(t, nodeproc.Options{Config: fmt.Sprintf(sourceConfig, brokers, token, topic)})
	r := sourceRun{run: newRun(t), producer: cluster.Client(t, kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic))}

	mailbox := partner.Mailbox{Client: partner.New(node.URL, token), Name: "acme", Max: pullSize(), Lease: 2 * time.Second, IDOf: workload.IDOf}
	for range readers {
		r.background(func() error { return mailbox.Read(r.ctx, r.history) })
	}

	// A source keeps up with this producer, so the node is paused to give each kill a backlog to strike.
	perKill := (messages - groups) / kills
	outstanding := 0
	for round := range kills {
		span := workload.Span{From: round * perKill, To: (round + 1) * perKill}
		node.Pause()
		r.must(r.produce(workload.Span{From: span.From, To: span.Middle()}))
		node.Resume()
		wait := r.background(func() error { return r.produce(workload.Span{From: span.Middle(), To: span.To}) })
		r.awaitReceived(span.From + 1 + round*mailbox.Max)
		committed, received := r.history.Progress()
		r.must(node.Crash(r.ctx))
		t.Logf("killed with %d committed and %d received", committed, received)
		outstanding += committed - received
		wait()
		r.awaitReceived(span.To - groups)
	}
	if outstanding <= 0 {
		t.Error("no kill met a backlog")
	}

	// Whatever the last kill made the node repeat would come ahead of these, one for each group.
	r.must(r.produce(workload.Span{From: messages - groups, To: messages}))
	r.awaitReceived(messages)
	if lease, extra, err := mailbox.Pull(r.ctx, mailbox.Lease); err != nil || len(extra) > 0 {
		t.Errorf("after the last message came %d more, under lease %q (%v)", len(extra), lease, err)
	}
	r.must(node.Shutdown())
	r.judge(messages)
}

type sourceRun struct {
	*run
	producer *kgo.Client
}

// produce commits span in many transactions, and aborts another before each. The
// history is not told of aborted records, so one that arrives counts as never sent.
func (r *sourceRun) produce(span workload.Span) error {
	const committedSize, abortedSize = 500, 50
	aborted := r.plan
	aborted.Seed++
	for from := span.From; from < span.To; from += committedSize {
		if err := r.transact(planned(aborted, from, from+abortedSize), kgo.TryAbort); err != nil {
			return err
		}
		batch := planned(r.plan, from, min(from+committedSize, span.To))
		for _, m := range batch {
			r.history.Sent(m)
		}
		if err := r.transact(batch, kgo.TryCommit); err != nil {
			return err
		}
		for _, m := range batch {
			r.history.Acknowledged(m.ID)
		}
	}
	return nil
}

// transact ends the transaction only once the broker has all its records, so an aborted one is in the log.
func (r *sourceRun) transact(batch []workload.Message, end kgo.TransactionEndTry) error {
	records := make([]*kgo.Record, len(batch))
	for i, m := range batch {
		records[i] = &kgo.Record{Key: []byte(m.Group), Value: m.Payload}
	}
	if err := r.producer.BeginTransaction(); err != nil {
		return err
	}
	if err := r.producer.ProduceSync(r.ctx, records...).FirstErr(); err != nil {
		return err
	}
	return r.producer.EndTransaction(r.ctx, end)
}

func planned(plan workload.Plan, from, to int) (batch []workload.Message) {
	for number := from; number < to; number++ {
		batch = append(batch, plan.Message(number))
	}
	return batch
}
