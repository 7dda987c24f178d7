package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

const (
	maxPollRecords = 2000
	maxAcceptBytes = 4 << 20
	// lookInterval is how often a reader looks for new partitions, and learns that Kafka is down.
	lookInterval = 5 * time.Second
	// A reader keeps what it has fetched through so many refusals, which take a third of a second. Then it
	// gives that memory to the others, and tries on with no more than probeBytes of it.
	refusalsInMemory, probeBytes = 4, 64 << 10
	longestRefusalPause          = 2 * time.Second
)

// A reader moves a topic's committed records into the journal, each once. It joins no consumer group:
// its offsets are a checkpoint, written together with what translate makes of the records.
type reader struct {
	cluster *Cluster
	topic   string
	start   link.Edge
	key     string
	// translate is given each partition's records in order. It may be given them again.
	translate func(ctx context.Context, origin identity, records []*kgo.Record) (link.Request, error)
	// accepted, if set, is called once the last translation is stored.
	accepted func(context.Context)
	// keepsHistory is set for a source, which goes on after a partition was cut back.
	keepsHistory bool
	// deferrer, if set, stores the translations, which have one message for each record.
	deferrer *deferrer
	// firstStart is set for a source that starts at the latest edge.
	firstStart *firstStart
	// turn, if set, is given up once another link wants it.
	turn *host.Turn
	// companion is the work that shares the turn: a source's catching up, or a peer's sending.
	companion *firstRound
	// due has the partitions that had records to read when the reader last located itself.
	due map[int32]stretch

	control     link.Control
	intake      link.Intake
	checkpoints Store

	// progress is what the journal holds, and stored its encoding there.
	progress progress
	stored   []byte
	// refusals counts the batches that were refused since one was stored.
	refusals int
}

func (r *reader) session(ctx context.Context) error {
	r.refusals = 0
	return r.takeTurn(ctx, nil)
}

// sessionInTurns is session for a source, of which a node may have more than it has descriptors for.
func (r *reader) sessionInTurns(ctx context.Context) error {
	r.refusals = 0
	if err := r.firstStart.begin(ctx); err != nil {
		return err
	}
	err := inTurns(ctx, r.cluster.connectionsPerLink, r.takeTurn)
	adviseSource(err)
	return err
}

func (r *reader) takeTurn(ctx context.Context, turn *host.Turn) error {
	r.turn = turn
	err := r.locate(ctx)
	if err == nil {
		err = r.follow(ctx)
	}
	if isDenied(err) {
		return fmt.Errorf("%w The source needs this ACL: Read on topic %q", err, r.topic)
	}
	return err
}

// follow reads on from where locate left the reader, until something fails.
func (r *reader) follow(ctx context.Context) (err error) {
	for err == nil {
		if r.deferrer != nil {
			err = r.deferrer.beside(ctx, r.read)
		} else {
			err = r.read(ctx)
		}
		if err == nil {
			err = r.locate(ctx)
		}
	}
	return err
}

// locate checks the stored offsets against the topic, and stores those that it had to choose.
func (r *reader) locate(ctx context.Context) error {
	client, err := r.cluster.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	t, err := describeTopic(step, client, r.topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return cmp.Or(r.firstStart.noteMissingTopic(ctx), err)
	}
	if err != nil {
		return err
	}
	r.cluster.brokersSeen.Store(int32(len(client.DiscoveredBrokers())))
	if t.denies(kmsg.ACLOperationRead) {
		return fmt.Errorf("reading topic %q: %w", r.topic, kerr.TopicAuthorizationFailed)
	}
	extents, err := listExtents(step, client, t)
	if err != nil {
		return err
	}

	var known *progress
	if r.stored, err = loadCheckpoint(r.checkpoints, r.key, &known); err != nil {
		return err
	}
	chosen := r.control.Position()
	if known == nil && (chosen == nil || chosen.Edge == "") {
		if err := r.firstStart.moveEdgeBack(step, client, r.topic, extents, r.turn.Waited()); err != nil {
			return err
		}
	}
	if r.keepsHistory && known != nil && known.matches(t.identity) && len(known.Partitions) <= len(extents) {
		if err := r.passCuts(ctx, client, extents, known, chosen != nil); err != nil {
			return err
		}
	}
	if chosen != nil && chosen.At != 0 {
		if err := moveChosenEdgeBack(ctx, client, r.topic, extents, chosen.At, known.placesIn(t.identity), r.turn.Waited()); err != nil {
			return err
		}
	}
	var withPlaces []link.Checkpoint
	if r.deferrer != nil {
		withPlaces, err = r.deferrer.goBackBeforeLoss(known)
		if err != nil {
			return err
		}
	}
	if r.progress, err = plan(t, extents, known, r.start, chosen); err != nil {
		return err
	}
	r.due = unreadStretches(r.progress, extents)
	if r.keepsHistory {
		r.progress.Histories = known.historiesAt(r.progress)
	}
	if checkpoint := replacing(r.key, r.stored, r.progress); !bytes.Equal(checkpoint.New, r.stored) || len(withPlaces) > 0 {
		if err := r.checkpoints.Save(ctx, append(withPlaces, checkpoint)...); err != nil {
			return err
		}
		r.stored = checkpoint.New
	}
	if chosen != nil {
		return r.control.Positioned(ctx)
	}
	return nil
}

// connectAt returns a client that reads the topic's committed records from some offsets on.
func (r *reader) connectAt(ctx context.Context, offsets map[int32]kgo.Offset, more ...kgo.Opt) (*fetcher, error) {
	options := []kgo.Opt{
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: offsets}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// The offset must pass a transaction's marker, or its expiry would look like lost records.
		kgo.KeepControlRecords(),
	}
	return r.cluster.openFetcher(ctx, r.checkpoints.Memory(), r.key, append(options, more...)...)
}

// read returns nil when the topic has changed or it has waited for room, so that locate must look at it again.
func (r *reader) read(ctx context.Context) error {
	client, err := r.connectAt(ctx, r.progress.offsets())
	if err != nil {
		return err
	}
	defer client.close()
	var leavingSince time.Time
	for {
		if r.refusals == 0 {
			r.control.Up()
		}
		err := r.readAwhile(ctx, client)
		if full, ok := errors.AsType[*noRoom](err); ok {
			client.close()
			return r.awaitRoom(ctx, full.first)
		}
		if err != nil {
			return err
		}
		if leavingSince.IsZero() && r.turn.Wanted() && r.companion.isOver() {
			leavingSince = time.Now()
		}
		if !leavingSince.IsZero() {
			if err := r.windUp(client, leavingSince); err != nil {
				return err
			}
		}
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		t, err := describeTopic(step, client.client, r.topic)
		cancel()
		if err != nil || t.identity != r.progress.identity || int(t.partitions) > len(r.progress.Partitions) {
			return err
		}
	}
}

func (r *reader) readAwhile(ctx context.Context, client *fetcher) error {
	awhile, cancel := context.WithTimeout(ctx, lookInterval)
	defer cancel()
	for awhile.Err() == nil {
		records, err := r.check(client.poll(awhile), awhile.Err())
		if cut, ok := errors.AsType[*cutBack](err); ok && r.keepsHistory {
			return cmp.Or(r.suspect(ctx, r.progress, cut), err)
		}
		if err != nil {
			return err
		}
		if err := r.store(ctx, records, refusalsInMemory); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// check returns the records of a poll, unless it shows any fault: the client reads on past some.
// interrupted is the error of the poll's context, which is no fault.
func (r *reader) check(fetches kgo.Fetches, interrupted error) ([]*kgo.Record, error) {
	var failed error
	for _, fault := range fetches.Errors() {
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](fault.Err); ok {
			return nil, newCutBack(r.topic, loss.Partition, loss.ResetTo, loss.ConsumedTo)
		}
		// An offset that is out of range ends the session too. The next one finds out why, and stops.
		if interrupted == nil || !errors.Is(fault.Err, interrupted) {
			failed = fmt.Errorf("reading %s/%d: %w", r.topic, fault.Partition, fault.Err)
		}
	}
	if failed != nil {
		return nil, failed
	}
	if r.progress.isAnotherTopicIn(fetches) {
		if r.keepsHistory {
			// The next session stops, and knows whether this is another cluster too.
			return nil, fmt.Errorf("topic %q has changed its id", r.topic)
		}
		return nil, recreated(r.topic)
	}
	records := fetches.Records()
	for _, record := range records {
		if next := r.progress.Partitions[record.Partition].Offset; record.Offset < next {
			return nil, newCutBack(r.topic, record.Partition, record.Offset, next)
		}
	}
	return records, nil
}

func (i identity) isAnotherTopicIn(fetches kgo.Fetches) bool {
	for _, fetch := range fetches {
		for _, t := range fetch.Topics {
			if id := topicID(t.TopicID); id != "" && !i.matches(identity{i.Cluster, id}) {
				return true
			}
		}
	}
	return false
}

// store has records accepted in order, and waits while the journal has no room. After more refusals
// than its patience, or after a few if its turn is wanted, it fails with a *noRoom.
func (r *reader) store(ctx context.Context, records []*kgo.Record, patience int) error {
	for len(records) > 0 {
		batch := withinBytes(records)
		err := r.accept(ctx, batch)
		// A source's batch may be larger than a recipient's whole share.
		if refusal := overQuota(err); refusal != nil && refusal.Index > 0 && r.deferrer != nil {
			batch = batch[:refusal.Index]
			err = r.accept(ctx, batch)
		}
		switch {
		case err == nil:
			r.control.Up()
			records, r.refusals = records[len(batch):], 0
		case hop.CodeOf(err).Retryable():
			r.refusals++
			r.control.Down(err)
			if r.refusals > patience || r.refusals > refusalsInMemory && r.turn.Wanted() {
				return &noRoom{copyFirst(batch)}
			}
			if err := sleep(ctx, doubling(20*time.Millisecond, longestRefusalPause, r.refusals)); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return nil
}

// A noRoom ends the reading of records that the journal keeps refusing.
type noRoom struct{ first []*kgo.Record }

func (*noRoom) Error() string { return "the journal has no room" }

// copyFirst returns as many of the first records as fit in probeBytes. They share no memory with their batch.
func copyFirst(records []*kgo.Record) (first []*kgo.Record) {
	total := 0
	for i, record := range records {
		size, _ := sizeOf(records[i : i+1])
		total += size + recordMemory + len(record.Headers)*headerMemory
		if total > probeBytes {
			break
		}
		copied := *record
		copied.Context = nil
		copied.Key, copied.Value, copied.Headers = bytes.Clone(record.Key), bytes.Clone(record.Value), slices.Clone(record.Headers)
		for j := range copied.Headers {
			copied.Headers[j].Value = bytes.Clone(copied.Headers[j].Value)
		}
		first = append(first, &copied)
	}
	return first
}

// awaitRoom returns once the first records are stored. Without any, only fetching again can show that there is room.
// It gives up a turn that is wanted, since the link that waits for it may be the one to make room.
func (r *reader) awaitRoom(ctx context.Context, first []*kgo.Record) error {
	err := r.store(ctx, first, math.MaxInt)
	_, stillFull := errors.AsType[*noRoom](err)
	if len(first) > 0 && !stillFull {
		return err
	}
	if err := sleep(ctx, doubling(20*time.Millisecond, lookInterval, r.refusals)); err != nil {
		return err
	}
	if err := r.companion.await(ctx); err != nil {
		return err
	}
	if r.turn.Wanted() {
		return errTurnOver
	}
	return nil
}

func withinBytes(records []*kgo.Record) []*kgo.Record {
	total := 0
	for i, record := range records {
		if total += len(record.Value); total > maxAcceptBytes && i > 0 {
			return records[:i]
		}
	}
	return records
}

// accept is safe to repeat: if an attempt that failed was stored after all, the checkpoint is stale.
func (r *reader) accept(ctx context.Context, records []*kgo.Record) error {
	next := r.progress.after(records)
	if r.keepsHistory {
		next.Histories = next.Histories.after(records)
	}
	checkpoint := replacing(r.key, r.stored, next)
	data := slices.DeleteFunc(slices.Clone(records), func(record *kgo.Record) bool { return record.Attrs.IsControl() })
	request, err := r.translate(ctx, next.identity, data)
	if err != nil {
		return err
	}
	request.Checkpoints = append(request.Checkpoints, checkpoint)
	if r.deferrer != nil {
		err = r.deferrer.accept(ctx, request, data)
	} else {
		_, err = r.intake.Accept(ctx, request)
	}
	if err != nil {
		return err
	}
	r.progress, r.stored = next, checkpoint.New
	if r.accepted != nil {
		r.accepted(ctx)
	}
	return nil
}
