package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// greetingPatience is how long a peer may take over its first greeting before the link shows as down.
	greetingPatience = 10 * time.Second
	// maxOutcomeRecords bounds the outcomes in one transaction.
	maxOutcomeRecords = 8
)

// A peerSender writes greetings, outcomes and messages to a peer's topic.
type peerSender struct {
	*session
	peer        *Peer
	destination *destination
	far         greeting

	// mark and state go into the ledger with each transaction.
	mark  uint64
	state peerMark
	// outcomes is the position up to which they are in a transaction.
	outcomes uint64
}

// connect fences earlier attempts, readies the topic, and returns what the ledger holds.
func (s *peerSender) connect(ctx context.Context) (found findings, err error) {
	if err := s.fence(); err != nil {
		return found, err
	}
	if s.destination, err = s.prepare(s.producer, s.options.Topic); err != nil {
		return found, err
	}
	switch d := s.destination; {
	case d.compacted:
		return found, fmt.Errorf("topic %q is compacted, which would drop all but the last message of a group: set cleanup.policy=delete", d.topic)
	case d.limit < minPeerRecordBytes:
		return found, fmt.Errorf("topic %q has max.message.bytes=%d, and a peer's needs at least %d", d.topic, d.limit, minPeerRecordBytes)
	}
	if s.stream.Position() != nil {
		s.ledger.barrier = -1 // The operator has dealt with whoever else wrote under this name.
	}
	if found, err = s.ledger.read(ctx, s.producer); err != nil {
		return found, err
	}
	return found, s.noticeOthers(found)
}

// run goes on from the ledger's entry, and sends until something fails.
func (s *peerSender) run(ctx context.Context, epoch string, entry *stateEntry) error {
	if entry != nil && entry.Peer != nil {
		s.mark, s.state = *entry.Mark, *entry.Peer
	}
	if err := s.greet(ctx, epoch, true); err != nil {
		return err
	}
	unanswered := time.NewTimer(greetingPatience)
	defer unanswered.Stop()
	for {
		sent, err := s.sendSome(ctx)
		if err != nil {
			return err
		}
		var messages <-chan struct{}
		if s.far.Epoch != "" {
			s.showHealth()
			messages = s.stream.Ready()
		}
		if !sent {
			if err := s.feed.confirmed(); err != nil {
				return err
			}
			select {
			case <-messages:
			case <-s.peer.store.Outcomes(s.peer.options.Name).Ready(s.outcomes):
			case <-s.peer.greeted:
				err = s.greet(ctx, epoch, false)
			case <-unanswered.C:
				if s.far.Epoch == "" {
					s.stream.Down(fmt.Errorf("peer %q has not answered on topic %q", s.peer.options.Name, s.peer.options.Receive))
				}
			case <-ctx.Done():
				err = ctx.Err()
			}
		} else if len(s.peer.greeted) > 0 {
			<-s.peer.greeted
			err = s.greet(ctx, epoch, false)
		}
		if err != nil {
			return err
		}
	}
}

// greet takes up the peer's last greeting. If either epoch has changed it starts the queue over.
// Then, and at the start of a session, it greets the peer.
func (s *peerSender) greet(ctx context.Context, epoch string, starting bool) (err error) {
	if s.far, _, err = s.peer.farGreeting(); err != nil {
		return err
	}
	switch {
	case s.state.Epoch != epoch || s.state.For != s.far.Epoch:
		if s.state.For != "" && s.state.For != s.far.Epoch {
			s.peer.logStartingOver(&breach{"the peer was wiped, restored or rewound, or has missed records", lostThere})
		}
		if err := s.feed.settle(); err != nil {
			return err
		}
		s.state = peerMark{Epoch: epoch, For: s.far.Epoch}
		s.mark, err = s.stream.Rewind(ctx, 0)
	case starting:
		err = s.stream.Resume(ctx, s.mark)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	hello := s.news(peerHead{Greeting: &greeting{epoch, s.peer.options.MaxPayload}}, nil)
	if err := s.commit(ctx, []*kgo.Record{hello}); err != nil {
		return err
	}
	s.peer.unannounced = ""
	return nil
}

// sendSome sends a batch of messages and the outcomes that are owed, and reports whether there were any.
func (s *peerSender) sendSome(ctx context.Context) (sent bool, err error) {
	var messages []link.Message
	if s.far.Epoch != "" {
		if messages, err = s.feed.nextFor(ctx, s.producer); err != nil {
			return false, err
		}
		s.feed.readAhead(ctx, messages)
	}
	records := make([]*kgo.Record, 0, len(messages))
	for i := range messages {
		m := &messages[i]
		var r *kgo.Record
		switch {
		case m.Size > s.far.MaxPayload:
			err = hop.Errorf(hop.TooLarge, "the payload has %d bytes, and the peer takes at most %d", m.Size, s.far.MaxPayload)
		case m.Size <= s.room():
			r, err = s.whole(m)
		default:
			// The ledger's upload is always that of the message after the mark.
			if _, err := s.flush(ctx, records); err != nil {
				return false, err
			}
			records = nil
			r, err = s.inFragments(ctx, m)
		}
		if why, ok := errors.AsType[*hop.Error](err); ok && !why.Code.Retryable() {
			if _, err := s.flush(ctx, records); err != nil {
				return false, err
			}
			return true, s.feed.refuse(ctx, m, why)
		}
		if err != nil {
			return false, err
		}
		records, s.mark, s.state.Upload = append(records, r), m.Number, nil
	}
	if len(messages) > 0 {
		s.feed.widen()
	}
	return s.flush(ctx, records)
}

// room is the size of the largest value.
func (s *peerSender) room() int64 {
	return min(int64(s.destination.limit)-peerRecordOverhead, link.MaxInline)
}

func (s *peerSender) whole(m *link.Message) (*kgo.Record, error) {
	payload, err := link.ReadAll(m.Payload)
	if err != nil {
		return nil, err
	}
	return s.addressed(peerHead{Envelope: &m.Envelope}, m.Group, payload), nil
}

func (s *peerSender) addressed(head peerHead, key string, value []byte) *kgo.Record {
	head.Node, head.For = s.checkpoints.Node(), s.far.Epoch
	r := head.record(key, value)
	s.destination.address(r)
	return r
}

func (s *peerSender) news(head peerHead, value []byte) *kgo.Record {
	head.Node = s.checkpoints.Node()
	r := head.record("", value)
	r.Topic, r.Partition = s.destination.topic, newsPartition
	return r
}

// flush commits records, which reach the mark, together with the outcomes that are owed.
func (s *peerSender) flush(ctx context.Context, records []*kgo.Record) (sent bool, err error) {
	queue, before := s.peer.store.Outcomes(s.peer.options.Name), s.outcomes
	all := slices.Clip(records)
	for range maxOutcomeRecords {
		outcomes, through, err := queue.Next(s.outcomes, int(s.room()/2))
		if err != nil {
			return false, err
		}
		if len(outcomes) == 0 {
			break
		}
		value, _ := peerEncoding.Marshal(outcomes) // Every outcome can be encoded.
		all, s.outcomes = append(all, s.news(peerHead{Outcomes: true}, value)), through
	}
	if len(all) == 0 {
		return false, nil
	}
	if err := s.commit(ctx, all); err != nil {
		return false, err
	}
	if len(records) > 0 {
		err = s.feed.confirm(s.work, s.mark)
	}
	if err == nil && s.outcomes != before {
		err = queue.Confirm(s.work, s.outcomes)
	}
	return true, err
}

// commit ends the session even on a refusal. No record is too large by itself, so the topic's limit
// was lowered, and the next session learns that.
func (s *peerSender) commit(ctx context.Context, records []*kgo.Record) (err error) {
	if s.state.Read, _, err = s.peer.readSoFar(); err != nil {
		return err
	}
	if err := s.producer.pause(ctx, 0); err != nil {
		return err
	}
	return s.producer.commit(records, s.ledger.record(s.ledger.markKey(), stateEntry{Mark: &s.mark, Withdrawals: s.stream.Withdrawals(), Peer: &s.state}))
}
