package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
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
	// outcomeRecheck is how often outcomes that were held back are looked at again.
	outcomeRecheck = 100 * time.Millisecond
)

// A peerSender writes greetings, outcomes and messages to a peer's topic.
type peerSender struct {
	hopWriter
	peer        *Peer
	destination *destination
	// outcomes is the position up to which they are in a transaction.
	outcomes uint64
	// outcomesWait says that the last flush has held some back.
	outcomesWait bool
	line         link.Line
	// turn counts portions of payloads, so that uploads take turns.
	turn int
	// firstRound keeps the reader from giving up the link's turn before anything could be sent.
	firstRound *firstRound
	// announced is this node's last greeting.
	announced greeting
}

// connect fences earlier attempts, readies the topic, and returns what the ledger holds.
func (s *peerSender) connect(ctx context.Context) (found findings, err error) {
	if err := s.fence(); err != nil {
		return found, err
	}
	if s.destination, err = s.prepareHop(s.options.Topic); err != nil {
		return found, err
	}
	return s.readLedger(ctx)
}

// run goes on from the ledger's entry, and sends until something fails.
func (s *peerSender) run(ctx context.Context, epoch string, entry *stateEntry) (err error) {
	if entry != nil && entry.Peer != nil {
		s.mark, s.state = *entry.Mark, *entry.Peer
	}
	defer s.state.closeAhead()
	if s.outcomes, err = s.peer.store.Outcomes(s.peer.options.Name).Confirmed(); err != nil {
		return err
	}
	if err := s.greet(ctx, epoch, true); err != nil {
		return err
	}
	rollCall := time.NewTicker(rollCallInterval)
	defer rollCall.Stop()
	if s.peer.greetedAt.IsZero() {
		s.peer.greetedAt = time.Now()
	}
	unanswered := time.NewTimer(greetingPatience - time.Since(s.peer.greetedAt))
	defer unanswered.Stop()
	for {
		sent, err := s.sendSome(ctx)
		if err != nil {
			return err
		}
		s.firstRound.end()
		var messages <-chan struct{}
		if s.far.Epoch != "" {
			s.showHealth()
			messages = s.stream.Ready()
		}
		if !sent {
			var outcomes <-chan struct{}
			var recheck <-chan time.Time
			if s.outcomesWait {
				recheck = time.After(outcomeRecheck)
			} else {
				outcomes = s.peer.store.Outcomes(s.peer.options.Name).Ready(s.outcomes)
			}
			select {
			case <-messages:
			case <-outcomes:
			case <-recheck:
			case <-s.peer.greeted:
				err = s.greet(ctx, epoch, false)
			case <-rollCall.C:
				err = s.rollCall(ctx)
			case <-unanswered.C:
				if s.far.Epoch == "" {
					s.stream.Down(fmt.Errorf("peer %q has not answered on topic %q", s.peer.options.Name, s.peer.options.Receive))
				}
			case <-ctx.Done():
				err = ctx.Err()
			}
		} else {
			select {
			case <-s.peer.greeted:
				err = s.greet(ctx, epoch, false)
			case <-rollCall.C:
				err = s.rollCall(ctx)
			default:
			}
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
	if s.far.ReadOf == s.state.Epoch && s.far.Epoch == s.state.For {
		s.state.Unread.forget(s.far.Read)
	}
	s.holdBack()
	switch {
	case s.state.Epoch != epoch || s.state.For != s.far.Epoch:
		if s.state.For != "" && s.state.For != s.far.Epoch {
			s.peer.logStartingOver(&breach{"the peer was wiped, restored or rewound, or has missed records", lostThere})
		}
		if err := s.feed.settle(); err != nil {
			return err
		}
		s.state.closeAhead()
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
	if err := s.rollCall(ctx); err != nil {
		return err
	}
	s.peer.unannounced = ""
	return nil
}

// ownGreeting says how this node reads.
func (s *peerSender) ownGreeting() (own greeting, err error) {
	own = greeting{Epoch: s.state.Epoch, MaxPayload: s.peer.options.MaxPayload}
	if s.peer.room == nil {
		return own, nil
	}
	// The room is looked at last, so that it counts all that was read.
	if own.Read, err = s.readOfPeer(); err != nil {
		return own, err
	}
	own.ReadOf, own.NeedsReport = s.far.Epoch, s.needsReport()
	own.Full, own.HoldsBack = s.peer.room.Full(), true
	space := s.peer.space()
	own.Payloads, own.Numbered = space.Payloads, space.Numbered
	if own.Numbered > own.Payloads {
		own.Gaps = s.peer.room.Gaps()
	}
	// A quota may be passed, but the room on the disk may not.
	own.Room = min(max(s.peer.room.Left(), leastPeerRoom), space.Payloads)
	return own, nil
}

func (s *peerSender) announce(own greeting) *kgo.Record {
	s.announced = own
	return s.news(peerHead{Greeting: &own}, nil)
}

// sendNews tells the peer what it needs to know of this node's room, and which uploads are abandoned.
func (s *peerSender) sendNews(ctx context.Context) error {
	records := s.abandonStrays()
	changed := !slices.Equal(s.peer.full(), s.announced.Full) || s.needsReport() != s.announced.NeedsReport || s.spaceHasChanged()
	if changed || s.far.NeedsReport {
		own, err := s.ownGreeting()
		if err != nil {
			return err
		}
		if changed || !slices.Equal(own.Read, s.announced.Read) {
			records = append(records, s.announce(own))
		}
	}
	if len(records) == 0 {
		return nil
	}
	return s.commit(ctx, records)
}

// sendSome sends a batch of messages, the outcomes that are owed and a portion of a large payload, and
// reports whether there were any.
func (s *peerSender) sendSome(ctx context.Context) (sent bool, err error) {
	if s.far.Epoch == "" {
		return s.flush(ctx, nil)
	}
	if err := s.movePin(ctx); err != nil {
		return false, err
	}
	s.feed.large = s.line.Portion()
	if s.peer.room != nil {
		s.feed.onLine = s.line.Window()
		s.peer.room.TakeTurns(s.line.Turn())
	}
	sent, err = s.sendBatch(ctx)
	if err == nil && !sent {
		// A confirmation may end an upload, and so let the next begin.
		err = s.feed.confirmed()
	}
	if err != nil {
		return false, err
	}
	uploaded, err := s.sendAhead(ctx)
	if err == nil {
		err = s.sendNews(ctx)
	}
	return sent || uploaded, err
}

func (s *peerSender) topicFor(string) (*destination, error) { return s.destination, nil }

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
	room := s.pace.transactionBytes()
	s.outcomesWait = false
	memory := s.newExtraMemory()
	defer memory.claim.Release()
	for count := 0; count < maxOutcomeRecords && room > 0; count++ {
		size := memory.grow(min(s.destination.room()/2, room))
		if size == 0 {
			break
		}
		outcomes, through, err := queue.Next(s.outcomes, int(size))
		if err != nil {
			return false, err
		}
		if len(outcomes) == 0 {
			break
		}
		s.outcomesWait, err = s.isBetweenEpochs()
		if err != nil {
			return false, err
		}
		if s.outcomesWait {
			break
		}
		value, _ := peerEncoding.Marshal(outcomes) // Every outcome can be encoded.
		room -= int64(len(value))
		memory.use(len(value))
		all, s.outcomes = append(all, s.news(peerHead{Outcomes: true}, value)), through
	}
	memory.use(0)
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

func (s *peerSender) commit(ctx context.Context, records []*kgo.Record) (err error) {
	if s.state.Read, _, err = s.peer.readSoFar(); err != nil {
		return err
	}
	s.state.Outcomes = s.outcomes
	s.state.number(records)
	s.state.Unread.committing(s.state.Written)
	s.holdBack()
	bytes, _ := sizeOf(records)
	began := time.Now()
	err = s.commitWithMark(ctx, records)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.reason().Code == hop.TooLarge {
		return s.lowerLimit(ctx, err)
	}
	if err == nil {
		s.line.Crossed(int64(bytes), time.Since(began))
	}
	return err
}

// lowerLimit halves what the topic is taken to allow, for the next session. If that may read the
// topic's settings, it goes by those. The result is why this session ends.
func (s *peerSender) lowerLimit(ctx context.Context, refused error) error {
	d := s.destination
	if d.limit <= minPeerRecordBytes {
		return fmt.Errorf("%w A peer's topic needs at least max.message.bytes=%d", refused, minPeerRecordBytes)
	}
	lower := max(int(d.limit)/2, minPeerRecordBytes)
	if err := s.limits.learn(ctx, d.topic, map[string]string{"max.message.bytes": strconv.Itoa(lower)}); err != nil {
		return err
	}
	return fmt.Errorf("%w The link goes on with records of up to %d bytes", refused, lower)
}
