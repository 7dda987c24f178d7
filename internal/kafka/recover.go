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
		return s.reposition(ctx, position.After)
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
	if err := s.checkDoubt(found.entry); err != nil {
		return err
	}
	mark := found.mark()
	err = s.stream.Resume(ctx, mark)
	if contradiction, ok := errors.AsType[*link.MarkError](err); ok {
		return s.stopFor(contradiction)
	}
	if err != nil {
		return err
	}
	return s.becomeOfferingRun(ctx)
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

// checkDoubt stops the link if a mark would settle messages in doubt that it may not stand for.
func (s *session) checkDoubt(entry *stateEntry) error {
	confirmed, offered := s.stream.Marks()
	if entry == nil || *entry.Mark > offered {
		return nil
	}
	if entry.Withdrawals > s.stream.Withdrawals() {
		return stopForOlderCopy("Kafka's mark for this link, at number %d, may pass messages that were held back after this journal had offered them", *entry.Mark)
	}
	run, err := s.offeringRun()
	if err != nil {
		return err
	}
	if *entry.Mark > confirmed && run != "" && entry.Run != run {
		return stopForOlderCopy("Kafka's mark for this link, at number %d, was written from another copy of the journal, and may count other messages", *entry.Mark)
	}
	return nil
}

func stopForOlderCopy(format string, args ...any) *link.Stop {
	return &link.Stop{Reason: fmt.Sprintf(format, args...) + ": the data directory is an older copy, or damaged. " +
		"Resume the link to send all that is queued. What was already queued when the copy was made may then reach Kafka a second time"}
}

func (s *session) stopFor(e *link.MarkError) *link.Stop {
	if e.Mark > e.Offered {
		return stopForOlderCopy("Kafka holds more of this link's messages than the journal has sent (%d against %d)", e.Mark, e.Offered)
	}
	held := fmt.Sprintf("has this link's mark at number %d", e.Mark)
	if e.Mark == 0 {
		held = "has no mark for this link"
	}
	return &link.Stop{Reason: fmt.Sprintf(
		"state topic %q %s, but Kafka had confirmed %d: it has lost data, or this is another cluster or state topic. "+
			"Resume the link to send again all that is still retained after that mark, or resume it after %[3]d if the messages themselves are safe",
		s.cluster.stateTopic(), held, e.Confirmed)}
}

// noticeOthers reports other nodes that use this one's name. Two stores only slow each other, since
// each has its own mark. Two copies of one store would take each other's mark for their own.
func (s *session) noticeOthers(found findings) error {
	node := s.checkpoints.Node()
	switch {
	case found.rivalStore == s.ledger.store:
		// This stops the copy too, after a restart as well, and keeps either from believing the mark.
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
		"stop one for good, and resume the link; a peer's needs the position edge latest. What the other node has sent may be sent again", s.checkpoints.Node())}
}

func (s *session) showHealth() {
	switch bar := s.barred.any(); {
	case s.rival != nil && time.Now().Before(s.rivalUntil):
		s.stream.Down(s.rival)
	case len(s.unfinished) > 0:
		s.stream.Down(fmt.Errorf("%w; other topics go on", s.unfinished[0]))
	case bar != nil:
		s.stream.Down(s.explain(bar))
	default:
		s.stream.Up()
	}
}
