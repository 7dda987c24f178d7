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
// there was none, and the leaders that the same broker knows of after that.
func (c coordinator) look(ctx context.Context, topics []string) (transaction, leaders, error) {
	for tries := 1; ; tries++ {
		last, broker, err := c.describe(ctx)
		if err == nil && !last.ending() {
			var found leaders
			if found, err = c.leaders(ctx, broker, topics); err == nil {
				return last, found, nil
			}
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

// leaders leaves out the topics that are gone, or may not be written.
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
		if t.Topic == nil || (topic{rights: t.AuthorizedOperations}).denies(kmsg.ACLOperationWrite) {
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

// begin fences all earlier producers, and opens a transaction that has partitions but no records.
func (c coordinator) begin(ctx context.Context, timeout time.Duration, partitions leaders) error {
	take := kmsg.NewPtrInitProducerIDRequest()
	take.TransactionalID, take.TransactionTimeoutMillis = &c.id, int32(timeout.Milliseconds())
	taken, err := take.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(taken.ErrorCode)
	}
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
