package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relay/relay/internal/link"
)

// rivalShown is how long the link shows as down after another node was seen under its name.
const rivalShown = time.Minute

// recover fences earlier attempts, and has the queue go on from what Kafka holds.
func (s *session) recover(ctx context.Context) error {
	if err := s.fence(); err != nil {
		return err
	}
	if position := s.stream.Position(); position != nil {
		return s.reposition(ctx, position)
	}
	found, err := s.ledger.read(ctx, s.producer)
	if err != nil {
		return err
	}
	if err := s.noticeOthers(found); err != nil {
		return err
	}
	if found.disputed {
		return s.stopForCopy()
	}
	var mark uint64
	if found.entry != nil {
		mark = *found.entry.Mark
		if confirmed, offered := s.stream.Marks(); mark <= offered && found.entry.Withdrawals > s.stream.Withdrawals() {
			return &link.Stop{Reason: fmt.Sprintf(
				"Kafka's mark for this link, at number %d, may pass messages that were held back after this journal had offered them: "+
					"the data directory is an older copy. Resume the link after %d to send all that is queued, which may repeat messages",
				mark, confirmed)}
		}
	}
	err = s.stream.Resume(ctx, mark)
	if contradiction, ok := errors.AsType[*link.MarkError](err); ok {
		return s.stopFor(contradiction)
	}
	return err
}

// refence renews the producer in the middle of a batch. That fences a node which has replaced this one
// too, and which may have sent the same batch, so nothing more goes out before the state topic is read.
func (s *session) refence(ctx context.Context) error {
	if err := s.renewProducer(); err != nil {
		return err
	}
	found, err := s.ledger.read(ctx, s.producer)
	if err != nil {
		return err
	}
	return s.noticeOthers(found)
}

// fence takes the transactional id, and readies the state topic.
func (s *session) fence() error {
	if err := s.renewProducer(); err != nil {
		return err
	}
	ctx, done := s.producer.step()
	defer done()
	t, err := s.cluster.writableTopic(ctx, s.producer.client, s.cluster.stateTopic(), 1, stateSettings())
	if err != nil {
		return err
	}
	if _, err := s.cluster.auditTopic(ctx, s.producer.client, s.log, t); err != nil {
		return err
	}
	if weak := s.producer.weakness; weak != nil {
		s.cluster.warnOnce(s.log, "%s", weak.text)
	}
	return nil
}

// reposition takes an operator's word for the mark. Nothing is sent until the position is cleared,
// so doing this again after a crash repeats no message.
func (s *session) reposition(ctx context.Context, position *link.Position) error {
	if position.After == nil {
		return &link.Stop{Reason: `a Kafka link's position is "after", a queue number; edges and offsets are for sources`}
	}
	mark, err := s.stream.Rewind(ctx, *position.After)
	if err != nil {
		return err
	}
	record := s.ledger.markRecord(mark, s.stream.Withdrawals())
	if err := s.producer.commit(nil, record); err != nil {
		return err
	}
	s.ledger.barrier = record.Offset
	return s.stream.Positioned(ctx)
}

func (s *session) stopFor(e *link.MarkError) *link.Stop {
	if e.Mark > e.Offered {
		return &link.Stop{Reason: fmt.Sprintf(
			"Kafka holds this link's messages up to number %d, but the journal has sent only %d: the data directory is an older copy, or damaged. "+
				"Resume the link after %d to send all that is queued, which may repeat messages, or after the last number that you know Kafka to hold",
			e.Mark, e.Offered, e.Confirmed)}
	}
	held := fmt.Sprintf("has this link's mark at number %d", e.Mark)
	if e.Mark == 0 {
		held = "has no mark for this link"
	}
	return &link.Stop{Reason: fmt.Sprintf(
		"state topic %q %s, but Kafka had confirmed %d: it has lost data, or this is another cluster or state topic. "+
			"Resume the link after %d to send again what is still retained, or after %[3]d if the messages themselves are safe",
		s.cluster.stateTopic(), held, e.Confirmed, e.Mark)}
}

// noticeOthers reports other nodes that use this one's name. Two stores only slow each other, since
// each has its own mark. Two copies of one store would take each other's mark for their own.
func (s *session) noticeOthers(found findings) error {
	node := s.checkpoints.Node()
	switch {
	case found.rivalStore == s.ledger.store:
		// This stops the copy too, after a restart as well, and keeps a plain resume from believing the mark.
		if err := s.producer.commit(nil, s.ledger.dispute()); err != nil {
			return err
		}
		return s.stopForCopy()
	case found.rivalStore != "":
		s.rival = fmt.Errorf("another running node is also named %q (its store is %s), and the two fence each other: rename one", node, found.rivalStore)
		s.rivalUntil = time.Now().Add(rivalShown)
		s.log.Error().Err(s.rival).Msg("two nodes have one name")
	case found.entry == nil && found.otherStore != "":
		s.cluster.warnOnce(s.log, "store %s has written to Kafka as node %q before: this node's data directory is new, or two nodes have one name", found.otherStore, node)
	}
	return nil
}

func (s *session) stopForCopy() *link.Stop {
	return &link.Stop{Reason: fmt.Sprintf("another node named %q is running on a copy of this data directory: "+
		"stop one for good, and resume the link after the last number that you know Kafka to hold", s.checkpoints.Node())}
}

func (s *session) showHealth() {
	if s.rival != nil && time.Now().Before(s.rivalUntil) {
		s.stream.Down(s.rival)
		return
	}
	s.stream.Up()
}
