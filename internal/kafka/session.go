package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

const (
	// idleTimeout is how long a link with nothing to send keeps its connections.
	idleTimeout = 5 * time.Minute
	// stopGrace is how long a stop waits for the open transaction.
	stopGrace = 3 * time.Second
	// maxDestinations bounds what one client remembers of recipients' topics.
	maxDestinations = 4096
)

// A session is a link's time between one recovery and the next doubt.
type session struct {
	*Link
	// work outlasts the session's own context by stopGrace.
	work     context.Context
	endWork  context.CancelFunc
	feed     feed
	producer *producer
	// destinations are as old as the producer, which also remembers each topic's limit.
	destinations map[string]*destination
	// fresh says that the producer has neither committed a message nor been idle, so what it knows of topics is new.
	fresh bool
	// exceeded has when each topic's limit, just looked up, last refused a message. A map is replaced, never changed.
	exceeded map[string]time.Time
	// refusedKeyless has the topics with hidden settings that refused the last record without a key.
	refusedKeyless map[string]bool
	// unfinished are the transactions of the link's other ids, as of lookedAt.
	unfinished []*unfinished
	lookedAt   time.Time
}

func (l *Link) newSession(ctx context.Context) *session {
	s := &session{Link: l, feed: feed{stream: l.stream, pace: &l.pace, window: firstWindow}, refusedKeyless: map[string]bool{}}
	s.work, s.endWork = outlasting(ctx, stopGrace)
	return s
}

func (s *session) close() {
	_ = s.feed.settle() // The next session confirms by Kafka's mark.
	s.closeProducer()
	s.endWork()
}

// send recovers, and then sends until something fails, the queue has long been empty, there is more to recover,
// or it is another link's turn.
func (l *Link) send(ctx context.Context, turn *host.Turn) error {
	s := l.newSession(ctx)
	defer s.close()
	if err := s.recoverToSend(ctx); err != nil {
		return err
	}
	began := time.Now()
	idle := time.NewTimer(idleTimeout)
	defer idle.Stop()
	for {
		if can, err := s.canFinishMore(); can || err != nil {
			return err
		}
		messages, err := s.feed.nextFor(ctx, s.producer)
		if err != nil {
			return err
		}
		if len(messages) > 0 {
			s.feed.readAhead(ctx, messages)
			if err := s.deliver(ctx, messages); err != nil {
				return err
			}
			if time.Since(began) >= linkTurnLength && turn.Wanted() {
				return s.feed.settle()
			}
			idle.Reset(idleTimeout)
			continue
		}
		s.fresh = false
		if err := s.feed.confirmed(); err != nil {
			return err
		}
		s.showHealth()
		// A link with something unfinished would be back at once.
		if (len(s.unfinished) == 0 || time.Since(began) >= linkTurnLength) && turn.Wanted() {
			return nil
		}
		select {
		case <-l.stream.Ready():
		case <-time.After(linkTurnLength):
		case <-idle.C:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// renewProducer fences the last producer, and forgets what was known of topics.
func (s *session) renewProducer() error {
	s.closeProducer()
	s.destinations, s.fresh = map[string]*destination{}, true
	s.unfinished, s.lookedAt = nil, time.Now()
	if err := s.takeID(); err != nil {
		return err
	}
	s.cluster.brokersSeen.Store(int32(len(s.producer.client.DiscoveredBrokers())))
	return nil
}

func (s *session) closeProducer() {
	if s.producer == nil {
		return
	}
	s.producer.close()
	if guard := s.producer.guard; guard != nil && s.shared {
		_ = s.changeIDNote(func(n *idNote) { n.Last = guard.use }) // Without it, a spare id may be used sooner.
	}
	s.producer = nil
}

// deliver commits messages in order: in one transaction, unless Kafka refuses it. Halving then finds
// the first message that it will not take, and the queue offers the later ones again.
func (s *session) deliver(ctx context.Context, messages []link.Message) error {
	for size := len(messages); len(messages) > 0; {
		if len(s.destinations) > maxDestinations {
			if err := s.refence(ctx); err != nil {
				return err
			}
		}
		records, err := s.records(messages[:min(size, len(messages))])
		if len(records) == 0 {
			if retry, err := s.unsendable(ctx, messages, err); !retry {
				return err
			}
			continue
		}
		if err := s.producer.pause(ctx, 0); err != nil {
			return err
		}
		last, began := &messages[len(records)-1], time.Now()
		err = s.producer.commit(records, s.ledger.markRecord(last.Number, s.stream.Withdrawals()))
		if refused, ok := errors.AsType[*refusal](err); ok {
			certain := len(records) == 1 && s.fresh
			d := s.destinations[records[0].Topic]
			if err := s.refence(ctx); err != nil {
				return err
			}
			if certain && d.mayLackKey(records[0], refused) {
				return s.refuseKeyless(ctx, d, messages, refused.reason())
			}
			if certain {
				return s.feed.refuse(ctx, last, refused.reason())
			}
			size = (len(records) + 1) / 2
			continue
		}
		if err != nil {
			s.barAfterFailure(err, time.Since(began))
			return err
		}
		s.fresh = false
		s.noteKeyless(records)
		if err := s.feed.confirm(s.work, last.Number); err != nil {
			return err
		}
		s.showHealth()
		messages = messages[len(records):]
	}
	s.feed.widen()
	return nil
}

// records translates messages up to the first that cannot be sent, and says why that one cannot.
func (s *session) records(messages []link.Message) ([]*kgo.Record, error) {
	records := make([]*kgo.Record, 0, len(messages))
	for i := range messages {
		m := &messages[i]
		d, err := s.destinationOf(m.To)
		if err != nil {
			return records, err
		}
		if why := checkSize(&m.Envelope, m.Payload.Size(), d.topic, d.limit); why != nil {
			return records, why
		}
		r, err := newRecord(m)
		if err != nil {
			return records, err
		}
		d.addressInLane(r, m.Lane)
		records = append(records, r)
	}
	return records, nil
}

func (s *session) destinationOf(recipient string) (*destination, error) {
	name, why := s.topicOf(recipient)
	if why != nil {
		return nil, why
	}
	if d := s.destinations[name]; d != nil {
		return d, nil
	}
	if err := s.barred.meet(name); err != nil {
		return nil, err
	}
	d, err := s.prepare(s.producer, name)
	if err != nil {
		return nil, s.barIfOwnFault(name, err)
	}
	delete(s.barred, name)
	s.destinations[name] = d
	return d, nil
}

// unsendable deals with the first of messages, which could not be made into a record.
func (s *session) unsendable(ctx context.Context, messages []link.Message, cause error) (retry bool, err error) {
	if bar, ok := errors.AsType[*barredTopic](cause); ok {
		return false, s.putOff(ctx, messages, bar)
	}
	why, _ := errors.AsType[*hop.Error](cause)
	switch {
	case why == nil || why.Code.Retryable():
		return false, cause
	case why.Code == hop.UnknownRecipient:
		return false, s.refuseUnknown(ctx, messages, why)
	case why.Code == hop.TooLarge && !s.fresh:
		// The topic's limit may have been raised since this producer learned it.
		err := s.refence(ctx)
		return err == nil, err
	case why.Code == hop.TooLarge:
		return false, s.refuseTooLarge(ctx, messages, why)
	}
	return false, s.feed.refuse(ctx, &messages[0], why)
}

func (r *refusal) reason() *hop.Error {
	if errors.Is(r, kerr.MessageTooLarge) || errors.Is(r, kerr.RecordListTooLarge) {
		return hop.Errorf(hop.TooLarge, "%v", r)
	}
	return hop.Errorf(hop.Refused, "%v", r)
}
