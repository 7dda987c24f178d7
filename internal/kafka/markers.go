package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A decision that is being repeated is told by its timeout. Kafka stores that in the same step in
	// which it forgets the decision, so a successor can go on after a crash.
	repeatsAbort  = transactionTimeout + time.Millisecond
	repeatsCommit = transactionTimeout + 2*time.Millisecond
)

// A markerGuard sees to it that each transaction has ended on all of its partitions before the next begins.
//
// A coordinator with the bug KAFKA-20734 writes no marker to a partition that has no leader just then.
// The transaction stays open there until the id's next marker decides it: an abort loses what was committed,
// and a commit doubles what was aborted. A leader epoch that has stayed the same, as the coordinator sees it,
// rules that out, and needs no right to read the topic.
type markerGuard struct {
	coordinator
	written *writtenTopics
	// seen spares a look before each transaction.
	seen leaders
}

// finishLast ends the last transaction of an earlier producer wherever it may still be open, and
// does so as the coordinator decided. It must come before the id is taken, which erases that decision.
func (g *markerGuard) finishLast(ctx context.Context) error {
	var repeatedOn leaders
	for tries := 0; ; tries++ {
		last, now, err := g.look(ctx, g.written.all())
		if err != nil {
			return err
		}
		repeats := last.timeout()
		switch {
		case last.open():
			err = g.end(ctx, last, repeats == repeatsCommit)
		case last.none(), repeatedOn != nil && len(movedSince(repeatedOn, now)) == 0:
			return nil
		default:
			if repeatedOn, err = g.unstable(ctx, now); err != nil || len(repeatedOn) == 0 {
				return err
			}
			// Without a decision, the id was taken last. That aborts what is open, and the client may do it by itself.
			if repeats != repeatsCommit {
				if repeats = repeatsAbort; last.committed() {
					repeats = repeatsCommit
				}
			}
			err = g.begin(ctx, repeats, repeatedOn)
		}
		if err == nil {
			continue
		}
		// A producer that is still alive can come in between.
		repeatedOn = nil
		if !isFenced(err) && !errors.Is(err, kerr.ConcurrentTransactions) && !kerr.IsRetriable(err) ||
			sleep(ctx, doubling(5*time.Millisecond, time.Second, tries)) != nil {
			return err
		}
	}
}

// expect comes before a transaction, and returns the leaders of its partitions.
func (g *markerGuard) expect(ctx context.Context, records []*kgo.Record) (leaders, error) {
	before, unseen := leaders{}, false
	for _, r := range records {
		before[partitionID{r.Topic, r.Partition}] = noEpoch
	}
	for p := range before {
		_, seen := g.seen[p]
		unseen = unseen || !seen
	}
	err := g.written.note(ctx, before.topics())
	if err == nil && unseen {
		_, err = g.lookAgain(ctx, before)
	}
	for p := range before {
		if epoch, seen := g.seen[p]; seen {
			before[p] = epoch
		}
	}
	return before, err
}

// confirm comes after the commit. It fails if that may have left the transaction open anywhere.
func (g *markerGuard) confirm(ctx context.Context, before leaders) error {
	now, err := g.lookAgain(ctx, before)
	if err != nil {
		return err
	}
	open, err := g.unstable(ctx, movedSince(before, now))
	for p := range open {
		return fmt.Errorf("partition %v changed its leader, and may have missed the marker", p)
	}
	return err
}

func (g *markerGuard) lookAgain(ctx context.Context, at leaders) (leaders, error) {
	_, now, err := g.look(ctx, at.topics())
	maps.Copy(g.seen, now)
	return now, err
}

// movedSince returns those of some partitions that may have been without a leader in between.
func movedSince(before, now leaders) leaders {
	moved := leaders{}
	for p, was := range before {
		if is, exists := now[p]; exists && (is != was || is == noEpoch) {
			moved[p] = is
		}
	}
	return moved
}

// unstable returns those of some partitions on which anybody's transaction is open.
func (g *markerGuard) unstable(ctx context.Context, partitions leaders) (leaders, error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	ends, err := g.lastOffsets(ctx, partitions, false)
	if err != nil {
		return nil, err
	}
	stable, err := g.lastOffsets(ctx, partitions, true)
	if err != nil {
		return nil, err
	}
	open := maps.Clone(partitions)
	maps.DeleteFunc(open, func(p partitionID, _ int32) bool { return stable[p] >= ends[p] })
	return open, nil
}

// lastOffsets names the epochs, so that a leader which has been replaced cannot answer.
func (g *markerGuard) lastOffsets(ctx context.Context, partitions leaders, committed bool) (map[partitionID]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	if committed {
		request.IsolationLevel = 1
	}
	for name, numbers := range partitions.byTopic() {
		t := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			epoch := partitions[partitionID{name, number}]
			if epoch == noEpoch {
				return nil, fmt.Errorf("partition %v: %w", partitionID{name, number}, kerr.LeaderNotAvailable)
			}
			t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: number, CurrentLeaderEpoch: epoch, Timestamp: -1})
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := request.RequestWith(ctx, g.client)
	if err != nil {
		return nil, err
	}
	offsets := map[partitionID]int64{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("partition %v: %w", partitionID{t.Topic, p.Partition}, err)
			}
			offsets[partitionID{t.Topic, p.Partition}] = p.Offset
		}
	}
	if len(offsets) != len(partitions) {
		return nil, fmt.Errorf("the brokers gave the offsets of %d of %d partitions", len(offsets), len(partitions))
	}
	return offsets, nil
}
