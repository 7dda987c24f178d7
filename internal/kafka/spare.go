package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
)

// A transaction that cannot be ended on some partition ties up its transactional id: the next one would erase
// the decision. A link with other topics to serve leaves that id as it is, so that Kafka keeps the decision,
// and goes on under a spare one. Whichever id it takes, it then fences all the others.

const (
	spareIDs = 7
	// markerPatience is how long a link that can do without an id waits for that id's markers.
	markerPatience = 2 * time.Second
)

// An idNote is what a link remembers of its transactional ids. Losing it costs only time. Its JSON is a stored format.
type idNote struct {
	Last lastUse `json:"last"`
}

// A lastUse says where an id's producer may have left a transaction open.
type lastUse struct {
	ID       string `json:"id"`
	Producer int64  `json:"producer"`
	// Epoch is the producer's after its last transaction that is known to have ended everywhere.
	Epoch int16 `json:"epoch"`
	// Topics are those of the transaction after that, if there was one.
	Topics []string `json:"topics,omitempty"`
}

// rulesOut reports whether an id's last transaction cannot be open in a topic. That holds only if no later
// producer has written: one needs an epoch to take the id, one for its barrier, and a third to end a transaction.
func (u lastUse) rulesOut(last transaction, topic string) bool {
	since := int(last.ProducerEpoch) - int(u.Epoch)
	isLast := u.ID == last.TransactionalID && u.Producer == last.ProducerID && (since == 0 || since == 1 || since == 2 && !last.open())
	return isLast && !slices.Contains(u.Topics, topic)
}

// ids returns the link's usual transactional id, and then its spare ones. No route's name has a semicolon there.
func (l *Link) ids() []string {
	ids := []string{l.ledger.id}
	for i := 1; l.isRoute && i <= spareIDs; i++ {
		ids = append(ids, fmt.Sprintf("%s;%d", l.ledger.id, i))
	}
	return ids
}

func (l *Link) loadIDNote() (note idNote, stored []byte, err error) {
	stored, err = loadCheckpoint(l.checkpoints, l.idNoteKey(), &note)
	return note, stored, err
}

func (l *Link) idNoteKey() string { return "kafka/ids/" + l.ledger.id }

// changeIDNote writes only if there is a change.
func (s *session) changeIDNote(change func(*idNote)) error {
	note, stored, err := s.loadIDNote()
	if err != nil {
		return err
	}
	before := replacing(s.idNoteKey(), stored, note)
	change(&note)
	after := replacing(s.idNoteKey(), stored, note)
	if slices.Equal(before.New, after.New) {
		return nil
	}
	return s.checkpoints.Save(s.work, after)
}

// takeID opens the session's producer under the first id that is not tied up, and fences the others.
func (s *session) takeID() error {
	written := &writtenTopics{key: "kafka/written/" + s.ledger.id, checkpoints: s.checkpoints, state: s.cluster.stateTopic(), only: s.options.Topic}
	if err := written.load(); err != nil {
		return err
	}
	note, _, err := s.loadIDNote()
	if err != nil {
		return err
	}
	leftOpen, err := s.checkpoints.Load(s.unfinishedKey)
	if err != nil {
		return err
	}
	spared := len(leftOpen) > 0
	past := idPast{written: written, before: note.Last, sparable: s.shared || spared, spared: spared}
	if err := s.openFirstFree(past); err != nil {
		return err
	}
	if s.producer.guard == nil {
		return errors.Join(s.noteUnfinished(leftOpen), s.changeIDNote(func(n *idNote) { *n = idNote{} }))
	}
	// Of two nodes that take different ids at once, at least one sees the other here.
	past.sparable = true
	s.unfinished, err = s.producer.retire(s.ids(), past)
	if err != nil {
		return err
	}
	return s.noteUnfinished(leftOpen)
}

// noteUnfinished must come before the doubt about any message ends, since only that doubt has kept the route from being removed.
func (s *session) noteUnfinished(old []byte) error {
	checkpoint := link.Checkpoint{Key: s.unfinishedKey, Old: old}
	if len(s.unfinished) > 0 {
		checkpoint.New = []byte(s.unfinished[0].Error())
	}
	if slices.Equal(checkpoint.New, old) {
		return nil
	}
	return s.checkpoints.Save(s.work, checkpoint)
}

func (s *session) openFirstFree(past idPast) (err error) {
	var first error
	for _, id := range s.ids() {
		s.producer, err = s.cluster.openProducer(s.work, id, past, &s.pace, s.limits.of, s.clientOptions...)
		if first != nil && isDenied(err) {
			return fmt.Errorf("%w. To go on with its other topics, the link needs Write on transactional id %q", first, id)
		}
		tied, ok := errors.AsType[*unfinished](err)
		if !ok || !past.sparable || tied.includes(partitionID{s.cluster.stateTopic(), statePartition}) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return fmt.Errorf("%w. The link has no spare transactional id left, so its other topics wait too", first)
}

// retire fences the producers of ids other than p's own, and returns the transactions that it could not finish.
func (p *producer) retire(ids []string, past idPast) (left []*unfinished, err error) {
	others := slices.DeleteFunc(ids, func(id string) bool { return id == p.guard.id })
	ctx, done := p.step()
	used, err := idsInUse(ctx, p.client, others)
	done()
	if err != nil {
		return nil, fmt.Errorf("looking at the link's spare transactional ids: %w", err)
	}
	for _, id := range used {
		ctx, done := p.step()
		err := newMarkerGuard(p.client, id, past).retire(ctx)
		done()
		if tied, ok := errors.AsType[*unfinished](err); ok {
			left = append(left, tied)
		} else if err != nil {
			return nil, fmt.Errorf("finishing the last transaction of %q: %w", id, err)
		}
	}
	return left, nil
}

// canFinishMore reports whether a new session would get further with some unfinished transaction.
func (s *session) canFinishMore() (bool, error) {
	if len(s.unfinished) == 0 || time.Since(s.lookedAt) < lookInterval {
		return false, nil
	}
	s.lookedAt = time.Now()
	ctx, done := s.producer.step()
	defer done()
	for _, tied := range s.unfinished {
		can, err := tied.hasMoved(ctx, coordinator{client: s.producer.client, id: tied.id})
		if can || err != nil {
			return can, err
		}
	}
	return false, nil
}

// An unfinished transaction is decided, but cannot be ended on some partitions now.
type unfinished struct {
	id         string
	partitions leaders
	// ending says that the coordinator is still trying. Otherwise the partitions have no leader.
	ending bool
}

func (u *unfinished) Error() string {
	var names []string
	for p := range u.partitions {
		names = append(names, p.String())
	}
	slices.Sort(names)
	shown := names[:min(len(names), 5)]
	if u.ending {
		return fmt.Sprintf("Kafka cannot end a transaction on the partitions %v, which may have too few replicas in sync", shown)
	}
	return fmt.Sprintf("a transaction may still be open on the partitions %v, which have no leader", shown)
}

func (u *unfinished) includes(p partitionID) bool {
	_, included := u.partitions[p]
	return included
}

// hasMoved reports whether the markers are written by now, or one of the partitions has a leader or is gone.
func (u *unfinished) hasMoved(ctx context.Context, c coordinator) (bool, error) {
	last, broker, err := c.describe(ctx)
	if err != nil || u.ending {
		return !last.ending(), err
	}
	now, err := c.leaders(ctx, broker, u.partitions.topics())
	for p := range u.partitions {
		if epoch, exists := now[p]; !exists || epoch != noEpoch {
			return true, err
		}
	}
	return false, err
}
