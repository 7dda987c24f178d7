package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A hopWriter sends a queue's messages as records for another relay: a peer, or the homes of a cluster.
type hopWriter struct {
	*session
	way hopWay
	far greeting

	// mark and state go into the ledger with each transaction.
	mark  uint64
	state peerMark
}

// A hopWay is what differs between those.
type hopWay interface {
	topicFor(recipient string) (*destination, error)
	// flush commits and confirms records, which reach the mark, and reports whether it wrote anything.
	flush(ctx context.Context, records []*kgo.Record) (sent bool, err error)
}

func (s *hopWriter) prepareHop(topic string) (*destination, error) {
	switch d, err := s.prepare(s.producer, topic); {
	case err != nil:
		return nil, err
	case d.compacted:
		return nil, fmt.Errorf("topic %q is compacted, which would drop all but the last message of a group: set cleanup.policy=delete", d.topic)
	case d.limit < minPeerRecordBytes:
		return nil, fmt.Errorf("topic %q takes records of %d bytes (max.message.bytes, or segment.bytes if less), and a peer's needs at least %d", d.topic, d.limit, minPeerRecordBytes)
	default:
		return d, nil
	}
}

func (s *hopWriter) readLedger(ctx context.Context) (found findings, err error) {
	if s.stream.Position() != nil {
		s.ledger.barrier = -1 // The operator has dealt with whoever else wrote under this name.
	}
	if found, err = s.ledger.read(ctx, s.producer); err != nil {
		return found, err
	}
	return found, s.noticeOthers(found)
}

// sendBatch sends the queue's next batch, and reports whether anything was written or refused.
func (s *hopWriter) sendBatch(ctx context.Context) (sent bool, err error) {
	messages, err := s.feed.nextFor(ctx, s.producer)
	if err != nil {
		return false, err
	}
	s.feed.readAhead(ctx, messages)
	records := make([]*kgo.Record, 0, len(messages))
	for i := range messages {
		m := &messages[i]
		d, err := s.way.topicFor(m.To)
		if err != nil {
			return false, err
		}
		var r *kgo.Record
		ahead := s.state.aheadOf(m)
		switch {
		case m.Size > s.far.MaxPayload:
			err = hop.Errorf(hop.TooLarge, "the payload has %d bytes, and the peer takes at most %d", m.Size, s.far.MaxPayload)
		case ahead != nil:
			// A payload that was begun in fragments ends in them, or the peer would be left with those.
			if ahead.Offset < m.Size {
				if _, err := s.way.flush(ctx, records); err != nil {
					return false, err
				}
				records = nil
			}
			r, err = s.finish(ctx, d, m, ahead)
		case m.Size <= d.room():
			r, err = s.whole(d, m)
		default:
			// The ledger's upload is always that of the message after the mark.
			if _, err := s.way.flush(ctx, records); err != nil {
				return false, err
			}
			records = nil
			r, err = s.inFragments(ctx, d, m)
		}
		s.state.forgetAhead(ahead)
		if why, ok := errors.AsType[*hop.Error](err); ok && !why.Code.Retryable() {
			if ahead != nil {
				s.state.abandon(ahead)
			}
			s.state.leaveUpload()
			if _, err := s.way.flush(ctx, records); err != nil {
				return false, err
			}
			return true, s.feed.refuse(ctx, m, why)
		}
		if err != nil {
			return false, err
		}
		s.state.leaveUpload()
		if s.far.Room > 0 {
			s.state.Unread.add(&m.Envelope, len(header(r, headerPeerHead)))
		}
		records, s.mark = append(records, r), m.Number
	}
	if len(messages) > 0 {
		s.feed.widen()
	}
	return s.way.flush(ctx, records)
}

// room is the size of the largest value in a record for another relay.
func (d *destination) room() int64 { return min(int64(d.limit)-peerRecordOverhead, link.MaxInline) }

func (s *hopWriter) whole(d *destination, m *link.Message) (*kgo.Record, error) {
	payload, err := link.ReadAll(m.Payload)
	if err != nil {
		return nil, err
	}
	return s.addressed(d, peerHead{Envelope: &m.Envelope}, orderKey(m), payload), nil
}

// orderKey is shared by the messages that must keep their order, and is empty for one that need not.
func orderKey(m *link.Message) string { return cmp.Or(m.Group, m.Lane) }

func (s *hopWriter) addressed(d *destination, head peerHead, key string, value []byte) *kgo.Record {
	head.Node, head.For = s.checkpoints.Node(), s.far.Epoch
	r := head.record(key, value)
	d.address(r)
	return r
}

// commitWithMark ends the session even on a refusal. No record is too large by itself, so the topic's
// limit is lower than was thought, and only a new producer can go by another.
func (s *hopWriter) commitWithMark(ctx context.Context, records []*kgo.Record) error {
	if err := s.producer.pause(ctx, 0); err != nil {
		return err
	}
	return s.producer.commit(records, s.ledger.record(s.ledger.markKey(), stateEntry{Mark: &s.mark, Withdrawals: s.stream.Withdrawals(), Peer: &s.state}))
}
