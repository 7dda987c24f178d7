package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A coordinator is the broker that decides the transactions of one id. These are the requests to it
// that the client has no calls for.
type coordinator struct {
	client *kgo.Client
	id     string
}

// A transaction is the last one of an id.
type transaction kmsg.DescribeTransactionsResponseTransactionState

func (t transaction) none() bool      { return t.State == "" }
func (t transaction) open() bool      { return t.State == "Ongoing" }
func (t transaction) committed() bool { return t.State == "CompleteCommit" }

// ending says that it is decided, and that its markers are being written.
func (t transaction) ending() bool {
	return t.State == "PrepareCommit" || t.State == "PrepareAbort" || t.State == "PrepareEpochFence"
}

func (t transaction) timeout() time.Duration {
	return time.Duration(t.TimeoutMillis) * time.Millisecond
}

// repeats says that it only stands for an earlier one's decision.
func (t transaction) repeats() bool {
	return t.timeout() == repeatsAbort || t.timeout() == repeatsCommit
}

// decision returns the timeout that stands for how it has ended.
func (t transaction) decision() time.Duration {
	if t.timeout() == repeatsCommit || t.committed() {
		return repeatsCommit
	}
	// Without a decision, the id was taken last. That aborts what is open, and the client may do it by itself.
	return repeatsAbort
}

// lackingMarkers is for one that is ending.
func (t transaction) lackingMarkers() *unfinished {
	partitions := leaders{}
	for _, topic := range t.Topics {
		for _, number := range topic.Partitions {
			partitions[partitionID{topic.Topic, number}] = noEpoch
		}
	}
	return &unfinished{id: t.TransactionalID, partitions: partitions, ending: true}
}

type partitionID struct {
	topic  string
	number int32
}

func (p partitionID) String() string { return fmt.Sprintf("%s/%d", p.topic, p.number) }

// leaders gives each partition's leader epoch, or noEpoch while it has no leader.
type leaders map[partitionID]int32

func (l leaders) byTopic() map[string][]int32 {
	numbers := map[string][]int32{}
	for p := range l {
		numbers[p.topic] = append(numbers[p.topic], p.number)
	}
	return numbers
}

func (l leaders) topics() []string { return slices.Collect(maps.Keys(l.byTopic())) }

// look waits until no markers are being written. It returns the last transaction, which is zero if
// there was none, and the leaders that the same broker knows of after that. If the markers outlast its
// patience, it fails with an *unfinished.
func (c coordinator) look(ctx context.Context, topics []string, patience time.Duration) (transaction, leaders, error) {
	began := time.Now()
	for tries := 1; ; tries++ {
		last, broker, err := c.describe(ctx)
		if err == nil && !last.ending() {
			var found leaders
			if found, err = c.leaders(ctx, broker, topics); err == nil {
				return last, found, nil
			}
		}
		if err == nil && time.Since(began) >= patience {
			return last, nil, last.lackingMarkers()
		}
		if err != nil && !kerr.IsRetriable(err) {
			return transaction{}, nil, err
		}
		if sleep(ctx, min(time.Duration(tries)*time.Millisecond/2, 100*time.Millisecond)) != nil {
			return transaction{}, nil, errors.Join(errors.New("the last transaction's markers were not written in time"), err, ctx.Err())
		}
	}
}

func (c coordinator) describe(ctx context.Context) (last transaction, broker int32, err error) {
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{c.id}
	for _, shard := range c.client.RequestSharded(ctx, request) {
		if shard.Err != nil {
			return last, 0, shard.Err
		}
		for _, state := range shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates {
			if state.ErrorCode == kerr.TransactionalIDNotFound.Code {
				return last, shard.Meta.NodeID, nil
			}
			return transaction(state), shard.Meta.NodeID, kerr.ErrorForCode(state.ErrorCode)
		}
	}
	return last, 0, errors.New("the coordinator described no transaction")
}

// idsInUse returns those of some ids that may have a producer, or something left open. One that may not be used has neither.
func idsInUse(ctx context.Context, client *kgo.Client, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = ids
	var used []string
	for _, shard := range client.RequestSharded(ctx, request) {
		if isDenied(shard.Err) {
			continue
		}
		if shard.Err != nil {
			return nil, shard.Err
		}
		for _, state := range shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates {
			err := kerr.ErrorForCode(state.ErrorCode)
			switch {
			case isDenied(err), errors.Is(err, kerr.TransactionalIDNotFound):
			case err != nil:
				return nil, err
			case transaction(state).timeout() != retired:
				used = append(used, state.TransactionalID)
			}
		}
	}
	slices.Sort(used)
	return used, nil
}

// leaders takes nil for all topics. It leaves out those that are gone, are Kafka's own, or may not be written.
func (c coordinator) leaders(ctx context.Context, broker int32, topics []string) (leaders, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	for _, name := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := c.client.Broker(int(broker)).RetriableRequest(ctx, request)
	if err != nil {
		return nil, err
	}
	found := leaders{}
	for _, t := range response.(*kmsg.MetadataResponse).Topics {
		if t.Topic == nil || t.IsInternal || (topic{rights: t.AuthorizedOperations}).denies(kmsg.ACLOperationWrite) {
			continue
		}
		for _, p := range t.Partitions {
			if p.Leader < 0 {
				p.LeaderEpoch = noEpoch
			}
			found[partitionID{*t.Topic, p.Partition}] = p.LeaderEpoch
		}
	}
	return found, nil
}

// take fences all earlier producers.
func (c coordinator) take(ctx context.Context, timeout time.Duration) (*kmsg.InitProducerIDResponse, error) {
	take := kmsg.NewPtrInitProducerIDRequest()
	take.TransactionalID, take.TransactionTimeoutMillis = &c.id, int32(timeout.Milliseconds())
	taken, err := take.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	return taken, kerr.ErrorForCode(taken.ErrorCode)
}

// begin takes the id, and opens a transaction that has partitions but no records.
func (c coordinator) begin(ctx context.Context, timeout time.Duration, partitions leaders) error {
	taken, err := c.take(ctx, timeout)
	if err != nil {
		return err
	}
	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch = c.id, taken.ProducerID, taken.ProducerEpoch
	for name, numbers := range partitions.byTopic() {
		add.Topics = append(add.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: numbers})
	}
	added, err := add.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	for _, t := range added.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c coordinator) end(ctx context.Context, t transaction, commit bool) error {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = c.id, t.ProducerID, t.ProducerEpoch, commit
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}
