package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// transactionTimeout is how long a node that died in a transaction holds up read_committed readers.
	transactionTimeout = stepTimeout + 5*time.Second
	// transactionPause is the least time from a commit to the next transaction. The broker needs about that
	// for the markers, and makes a transaction that comes before them wait four times as long.
	transactionPause = 5 * time.Millisecond
	abortTimeout     = 2 * time.Second
	// deliveryTimeout has a record that the broker keeps turning away fail under its topic's name, before the step's time is up.
	deliveryTimeout = stepTimeout - 3*time.Second
	// writeTimeout is how long the client may take to write one request.
	writeTimeout = 10 * time.Second
)

// A producer writes records in transactions, and knows nothing of messages.
// After any error it must be closed: only a successor can be sure that it has stopped.
type producer struct {
	client *kgo.Client
	// ctx is the client's. Ending it is the only way to end some of the client's waits.
	ctx    context.Context
	cancel context.CancelFunc
	// A producer has one of these. Its guard counts on the epochs of transaction.version 2.
	guard    *markerGuard
	weakness *weakness
	// abortable says that a transaction is open, and that no commit was asked for.
	abortable   bool
	committedAt time.Time
	throttle    *throttle
	// pace is the link's, and is told how each transaction went.
	pace *pace
	// slack is how much longer than usual a transaction may take.
	slack time.Duration
}

// openProducer returns once every earlier producer with this id is fenced, and its last transaction
// is decided. batchBytes gives a topic's limit, and is asked once for each.
func (c *Cluster) openProducer(ctx context.Context, id string, past idPast, pace *pace, batchBytes func(topic string) int32, more ...kgo.Opt) (*producer, error) {
	ctx, cancel := context.WithCancel(ctx)
	throttled, slack := &throttle{}, pace.currentSlack()
	client, err := c.connect(ctx, append([]kgo.Opt{
		kgo.WithHooks(throttled),
		// A transaction then goes to each broker in as few requests as can be. A broker takes a request
		// whatever the quota, and makes only the next one wait.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(2 * maxWindow),
		kgo.TransactionalID(id),
		kgo.TransactionTimeout(transactionTimeout + slack),
		kgo.RequestTimeoutOverhead(writeTimeout + slack),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytesFn(batchBytes),
		kgo.BrokerMaxWriteBytes(2 * maxRecordBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.StopProducerOnDataLossDetected(),
		kgo.UnknownTopicRetries(10),
		kgo.RecordDeliveryTimeout(deliveryTimeout + slack),
	}, more...)...)
	if err != nil {
		cancel()
		return nil, err
	}
	p := &producer{client: client, ctx: ctx, cancel: cancel, throttle: throttled, pace: pace, slack: slack}
	if err := p.take(id, past); err != nil {
		p.close()
		if errors.Is(err, kerr.InvalidTransactionTimeout) {
			pace.slackRefused()
		}
		return nil, fmt.Errorf("taking transactional id %q: %w", id, err)
	}
	return p, nil
}

func (p *producer) take(id string, past idPast) error {
	ctx, done := p.step()
	defer done()
	weak, err := weakTransactions(ctx, p.client)
	if err != nil {
		return err
	}
	if p.weakness = weak; weak == nil {
		p.guard = newMarkerGuard(p.client, id, past)
		if err := p.guard.finishLast(ctx); err != nil {
			return fmt.Errorf("finishing its last transaction: %w", err)
		}
		return p.guard.noteFinished(ctx)
	}
	_, _, err = p.client.ProducerID(ctx)
	return err
}

// step bounds one exchange. If its time runs out, the producer is finished.
func (p *producer) step() (context.Context, func()) { return p.stepWithin(stepTimeout) }

func (p *producer) stepWithin(timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	stop := context.AfterFunc(ctx, p.cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// pause waits until the broker is likely to take at once a transaction that begins after lead.
func (p *producer) pause(ctx context.Context, lead time.Duration) error {
	if err := p.throttle.wait(ctx); err != nil {
		return err
	}
	if left := transactionPause - lead - time.Since(p.committedAt); left > 0 {
		return sleep(ctx, left)
	}
	return ctx.Err()
}

// A refusal says that Kafka will never take some record of a transaction, which was therefore not
// committed and never can be. Kafka refuses whole batches, so it does not say which record.
type refusal struct{ cause error }

func (r *refusal) Error() string { return r.cause.Error() }
func (r *refusal) Unwrap() error { return r.cause }

func isRefusedForGood(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) ||
		errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTopicException)
}

// commit writes records and state, all or none. After an error other than a *refusal, nobody knows which.
func (p *producer) commit(records []*kgo.Record, state *kgo.Record) error {
	if err := p.throttle.wait(p.ctx); err != nil {
		return err
	}
	ctx, done := p.stepWithin(stepTimeout + min(p.slack, p.pace.currentSlack()))
	defer done()
	began := time.Now()
	err := p.transactGuarded(ctx, records, state)
	_, answered := errors.AsType[*topicError](err)
	switch took := time.Since(began); {
	case err == nil:
		p.pace.committed(records, took)
	case len(records) > 0 && took >= deliveryTimeout && !answered:
		p.pace.timedOut(records)
	}
	return err
}

func (p *producer) transactGuarded(ctx context.Context, records []*kgo.Record, state *kgo.Record) error {
	if p.guard == nil {
		return p.transact(ctx, records, state)
	}
	before, err := p.guard.expect(ctx, append(slices.Clip(records), state))
	if err != nil {
		return fmt.Errorf("preparing a transaction: %w", err)
	}
	if err := p.transact(ctx, records, state); err != nil {
		return err
	}
	if err := p.guard.confirm(ctx, before); err != nil {
		return fmt.Errorf("checking a commit: %w", err)
	}
	return nil
}

func (p *producer) transact(ctx context.Context, records []*kgo.Record, state *kgo.Record) error {
	if err := p.client.BeginTransaction(); err != nil {
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	p.abortable = true

	// The client would commit whichever records succeeded, so each one's result is needed.
	var (
		mu              sync.Mutex
		written         int
		stateWritten    bool
		refused, failed error
		failedTopic     string
	)
	collect := func(r *kgo.Record, err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			written++
			stateWritten = stateWritten || r == state
		case r != state && isRefusedForGood(err):
			refused = &refusal{fmt.Errorf("topic %q refused the record: %w", r.Topic, err)}
		case failed == nil:
			failed, failedTopic = fmt.Errorf("writing to topic %q: %w", r.Topic, err), r.Topic
		}
	}
	for _, r := range records {
		p.client.Produce(ctx, r, collect)
	}
	if p.slack > 0 {
		// A slow transaction that was open on the state topic would keep all other links from recovering.
		_ = p.client.Flush(ctx) // The next one fails in the same way.
	}
	p.client.Produce(ctx, state, collect)
	flushed := p.client.Flush(ctx)

	mu.Lock()
	complete, err := written == len(records)+1, failed
	switch {
	case refused != nil:
		err = refused
	case failed != nil && stateWritten && !isFenced(failed):
		err = &topicError{failedTopic, failed}
	}
	mu.Unlock()
	switch {
	case flushed != nil:
		return fmt.Errorf("a transaction's records were not acknowledged in time: %w", flushed)
	case err != nil:
		return err
	case !complete:
		return errors.New("the Kafka client gave no result for some records")
	}

	p.abortable = false
	if err := p.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("committing a transaction: %w", err)
	}
	p.committedAt = time.Now()
	return nil
}

// close aborts an open transaction if it can, since readers would wait for its timeout.
func (p *producer) close() {
	if p.abortable && p.ctx.Err() == nil {
		timer := time.AfterFunc(abortTimeout, p.cancel)
		_ = p.client.EndTransaction(p.ctx, kgo.TryAbort)
		timer.Stop()
	}
	p.abortable = false
	p.cancel()
	p.client.Close()
}

// isFenced reports whether the coordinator no longer takes the producer for its id's owner.
func isFenced(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.InvalidTxnState)
}

// produce writes records outside a transaction. After an error the client must be closed. Its own
// ProduceSync outlives any context once a record has been sent.
func produce(ctx context.Context, client *kgo.Client, records ...*kgo.Record) error {
	results := make(chan error, len(records))
	for _, r := range records {
		client.Produce(ctx, r, func(_ *kgo.Record, err error) { results <- err })
	}
	for range records {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
