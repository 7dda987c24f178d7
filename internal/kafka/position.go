package kafka

import (
	"context"
	"errors"

	"github.com/relay/relay/internal/link"
)

// A journal that was put back gives its queue numbers to other messages, so a number in Kafka's mark
// means nothing by itself. The journal therefore remembers which run of the link offered the messages
// that it has in doubt. Only a mark of that run counts the same messages.

func (s *session) offeringRunKey() string { return "kafka/run/" + s.ledger.id }

// offeringRun is empty for a link that has never sent, and in a journal of format 1.
func (s *session) offeringRun() (string, error) {
	run, err := s.checkpoints.Load(s.offeringRunKey())
	return string(run), err
}

// becomeOfferingRun belongs after all doubt has ended, and before the next message is offered.
func (s *session) becomeOfferingRun(ctx context.Context) error {
	old, err := s.checkpoints.Load(s.offeringRunKey())
	if err != nil || string(old) == s.ledger.run {
		return err
	}
	return s.checkpoints.Save(ctx, link.Checkpoint{Key: s.offeringRunKey(), Old: old, New: []byte(s.ledger.run)})
}

// reposition goes on as an operator has told a stopped or paused link to, and writes a new mark.
// Nothing is sent until the position is cleared, so doing this again after a crash repeats no message.
func (s *session) reposition(ctx context.Context, after *uint64) error {
	run, err := s.offeringRun()
	if err != nil {
		return err
	}
	found, err := s.ledger.readWithRun(ctx, s.producer, run)
	// A number needs no mark, so it is also the way past one that cannot be read.
	if err != nil && (after == nil || !errors.Is(err, errNotAMark)) {
		return err
	}
	if run == "" {
		found.ofRun = found.entry
	}
	mark, err := s.stream.Rewind(ctx, s.safeMark(found, after))
	if err != nil {
		return err
	}
	if after != nil && *after > mark {
		mark, err = s.stream.Rewind(ctx, *after)
		if err != nil {
			return err
		}
		if mark < *after {
			s.log.Warn().Msgf("this journal never offered number %d to Kafka, so the link goes on after %d", *after, mark)
		}
	}
	record := s.ledger.markRecord(mark, s.stream.Withdrawals())
	if err := s.producer.commit(nil, record); err != nil {
		return err
	}
	s.ledger.barrier = record.Offset
	if err := s.becomeOfferingRun(ctx); err != nil {
		return err
	}
	return s.stream.Positioned(ctx)
}

// safeMark is where the link goes on without taking anybody's word: it loses nothing from there, and
// repeats only what Kafka cannot be shown to hold or an operator has asked for.
func (s *session) safeMark(found findings, after *uint64) uint64 {
	confirmed, offered := s.stream.Marks()
	switch {
	case after != nil && *after < confirmed:
		return *after
	case after == nil && !found.disputed && found.mark() < confirmed:
		return found.mark() // Kafka has lost data.
	case found.ofRun != nil && found.ofRun.Withdrawals <= s.stream.Withdrawals():
		return max(confirmed, min(*found.ofRun.Mark, offered))
	}
	return confirmed
}
