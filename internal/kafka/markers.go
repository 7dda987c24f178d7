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
	// retired tells an id that has no producer, and nothing left open.
	retired = transactionTimeout + 3*time.Millisecond
)

// A markerGuard sees to it that each transaction has ended on all of its partitions before the next begins.
//
// A coordinator with the bug KAFKA-20734 writes no marker to a partition that has no leader just then.
// The transaction stays open there until the id's next marker decides it: an abort loses what was committed,
// and a commit doubles what was aborted. A leader epoch that has stayed the same, as the coordinator sees it,
// rules that out, and needs no right to read the topic.
type markerGuard struct {
	coordinator
	idPast
	// seen spares a look before each transaction.
	seen leaders
	use  lastUse
}

// An idPast is what the journal says of a link's earlier transactions.
type idPast struct {
	written *writtenTopics
	before  lastUse
	// sparable says that the link can go on under another id, and spared that it has done so.
	sparable, spared bool
}

func newMarkerGuard(client *kgo.Client, id string, past idPast) *markerGuard {
	return &markerGuard{coordinator: coordinator{client: client, id: id}, idPast: past, seen: leaders{}}
}

// finishLast ends the last transaction of an earlier producer wherever it may still be open, and
// does so as the coordinator decided. It must come before the id is taken, which erases that decision.
// It fails with an *unfinished if some partition cannot be reached.
func (g *markerGuard) finishLast(ctx context.Context) error {
	_, err := g.decideAgain(ctx, false)
	return err
}

// retire is for an id that the link does not take. It finishes the last transaction wherever that can be done,
// and fences the id's producer. If it fails with an *unfinished, Kafka still has the decision.
func (g *markerGuard) retire(ctx context.Context) error {
	last, err := g.decideAgain(ctx, true)
	tied, _ := errors.AsType[*unfinished](err)
	switch {
	case err == nil:
		_, err = g.take(ctx, retired)
	case tied != nil && !tied.ending && !last.repeats():
		if _, err := g.take(ctx, last.decision()); err != nil {
			return err
		}
	}
	return err
}

// patience is how long the guard waits for the markers of an earlier producer.
func (g *markerGuard) patience() time.Duration {
	if g.sparable {
		return markerPatience
	}
	return stepTimeout - markerPatience
}

// topicsOf returns the topics in which a transaction may be open, or nil for all.
func (g *markerGuard) topicsOf(last transaction) []string {
	if g.spared || g.sparable && last.repeats() {
		// It may have been left many topics ago, or by another copy of the journal.
		return nil
	}
	return g.written.all()
}

// decideAgain returns the id's last transaction as it has left it. Unless inPart is set, it makes no
// decision again while a partition that may need it has no leader.
func (g *markerGuard) decideAgain(ctx context.Context, inPart bool) (transaction, error) {
	found, _, err := g.look(ctx, []string{g.written.state}, g.patience())
	if err != nil || found.none() || found.timeout() == retired {
		return found, err
	}
	topics := g.topicsOf(found)
	var repeatedOn, ledBefore leaders
	for tries := 0; ; tries++ {
		last, now, err := g.look(ctx, topics, g.patience())
		if err != nil {
			return last, err
		}
		led, lacking := g.splitLeaderless(found, now)
		switch {
		case last.open():
			err = g.end(ctx, last, last.timeout() == repeatsCommit)
		case last.none():
			return last, nil
		case lacking != nil && !inPart, repeatedOn != nil && len(movedSince(repeatedOn, now)) == 0 && sameKeys(led, ledBefore):
			return last, lacking
		default:
			ledBefore = led
			repeatedOn, err = g.unstable(ctx, led)
			if err != nil {
				return last, err
			}
			if len(repeatedOn) == 0 {
				return last, lacking
			}
			err = g.begin(ctx, last.decision(), repeatedOn)
		}
		if err == nil {
			continue
		}
		// A producer that is still alive can come in between.
		repeatedOn = nil
		if !isFenced(err) && !errors.Is(err, kerr.ConcurrentTransactions) && !kerr.IsRetriable(err) ||
			sleep(ctx, doubling(5*time.Millisecond, time.Second, tries)) != nil {
			return last, err
		}
	}
}

// splitLeaderless returns the partitions that have a leader, and an *unfinished for those of the others
// on which last may be open.
func (g *markerGuard) splitLeaderless(last transaction, all leaders) (led leaders, lacking error) {
	led = leaders{}
	leaderless := leaders{}
	for p, epoch := range all {
		switch {
		case epoch != noEpoch:
			led[p] = epoch
		case !g.before.rulesOut(last, p.topic):
			leaderless[p] = noEpoch
		}
	}
	if len(leaderless) == 0 {
		return led, nil
	}
	return led, &unfinished{id: g.id, partitions: leaderless}
}

// sameKeys reports whether no partition has got or lost a leader.
func sameKeys(a, b leaders) bool {
	return maps.EqualFunc(a, b, func(_, _ int32) bool { return true })
}

// expect comes before a transaction, and returns the leaders of its partitions.
func (g *markerGuard) expect(ctx context.Context, records []*kgo.Record) (leaders, error) {
	before, unseen := leaders{}, false
	for _, r := range records {
		before[partitionID{r.Topic, r.Partition}] = noEpoch
	}
	g.use.Topics = before.topics()
	for p := range before {
		_, seen := g.seen[p]
		unseen = unseen || !seen
	}
	err := g.written.note(ctx, g.use.Topics)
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
	if err != nil {
		return err
	}
	return g.noteFinished(ctx)
}

// noteFinished follows when nothing of the id's is open. It takes the id, if the client has not yet.
func (g *markerGuard) noteFinished(ctx context.Context) error {
	producer, epoch, err := g.client.ProducerID(ctx)
	if err == nil {
		g.use = lastUse{ID: g.id, Producer: producer, Epoch: epoch}
	}
	return err
}

func (g *markerGuard) lookAgain(ctx context.Context, at leaders) (leaders, error) {
	_, now, err := g.look(ctx, at.topics(), stepTimeout+maxSlack)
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
