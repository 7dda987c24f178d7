package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// A session's transactions start small and grow, so that a network too slow for the largest still
	// makes progress, and a run of refused records does not have a large batch searched for each.
	firstWindow, maxWindow = 512, 8192
	windowGrowth           = 4
	bytesPerWindowSlot     = 1 << 10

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
	producer *producer
	// destinations are as old as the producer, which also remembers each topic's limit.
	destinations map[string]*destination
	// fresh says that the producer has neither committed a message nor been idle, so what it knows of topics is new.
	fresh  bool
	window int
}

// send recovers, and then sends until something fails or the queue has long been empty.
func (l *Link) send(ctx context.Context) error {
	work, cancel := outlasting(ctx, stopGrace)
	defer cancel()
	s := &session{Link: l, work: work, window: firstWindow}
	defer s.closeProducer()
	if err := s.recover(ctx); err != nil {
		return err
	}
	idle := time.NewTimer(idleTimeout)
	defer idle.Stop()
	for {
		if err := s.producer.pause(ctx); err != nil {
			return err
		}
		messages, err := s.next(ctx)
		if err != nil {
			return err
		}
		if len(messages) > 0 {
			if err := s.deliver(ctx, messages); err != nil {
				return err
			}
			idle.Reset(idleTimeout)
			continue
		}
		s.fresh = false
		s.showHealth()
		select {
		case <-l.stream.Ready():
		case <-idle.C:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) next(ctx context.Context) ([]link.Message, error) {
	return s.stream.Next(ctx, link.Limit{Messages: s.window, Bytes: int64(s.window) * bytesPerWindowSlot})
}

// renewProducer fences the last producer, and forgets what was known of topics.
func (s *session) renewProducer() (err error) {
	s.closeProducer()
	s.destinations, s.fresh = map[string]*destination{}, true
	s.producer, err = s.cluster.openProducer(s.work, s.ledger.id, s.limits.of, s.clientOptions...)
	return err
}

func (s *session) closeProducer() {
	if s.producer != nil {
		s.producer.close()
		s.producer = nil
	}
}

// deliver commits messages in order: in one transaction, unless Kafka refuses it. Halving then finds
// the first message that it will not take, and the queue offers the later ones again.
func (s *session) deliver(ctx context.Context, messages []link.Message) error {
	for size := len(messages); len(messages) > 0; {
		if err := s.producer.pause(ctx); err != nil {
			return err
		}
		if len(s.destinations) > maxDestinations {
			if err := s.renewProducer(); err != nil {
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
		last := &messages[len(records)-1]
		err = s.producer.commit(records, s.ledger.markRecord(last.Number))
		if refused, ok := errors.AsType[*refusal](err); ok {
			certain := len(records) == 1 && s.fresh
			if err := s.renewProducer(); err != nil {
				return err
			}
			if certain {
				return s.refuse(ctx, last, refused.reason())
			}
			size = (len(records) + 1) / 2
			continue
		}
		if err != nil {
			return err
		}
		s.fresh = false
		if err := s.stream.Confirm(s.work, last.Number); err != nil {
			return err
		}
		s.showHealth()
		messages = messages[len(records):]
	}
	s.window = min(s.window*windowGrowth, maxWindow)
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
		d.address(r)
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
	if err := s.barred.recent(name); err != nil {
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
		return false, s.passBarred(ctx, bar, messages)
	}
	why, _ := errors.AsType[*hop.Error](cause)
	switch {
	case why == nil || why.Code.Retryable():
		return false, cause
	case why.Code == hop.TooLarge && !s.fresh:
		// The topic's limit may have been raised since this producer learned it.
		err := s.renewProducer()
		return err == nil, err
	}
	return false, s.refuse(ctx, &messages[0], why)
}

func (s *session) refuse(ctx context.Context, m *link.Message, why *hop.Error) error {
	s.window = 1
	return s.stream.Refuse(ctx, m.Number, why)
}

func (r *refusal) reason() *hop.Error {
	if errors.Is(r, kerr.MessageTooLarge) || errors.Is(r, kerr.RecordListTooLarge) {
		return hop.Errorf(hop.TooLarge, "%v", r)
	}
	return hop.Errorf(hop.Refused, "%v", r)
}
