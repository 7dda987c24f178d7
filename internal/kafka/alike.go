package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// refuseAlike refuses the first of messages, and with it the others for its topic for which fault gives a reason.
// Finding them one by one would cost all who wait behind two syncs for each, and often a new producer.
func (s *session) refuseAlike(ctx context.Context, messages []link.Message, first *hop.Error, fault func(*link.Message) *hop.Error) error {
	reasons := map[uint64]*hop.Error{}
	for i := range messages {
		if m := &messages[i]; s.options.Topic != "" || m.To == messages[0].To {
			reasons[m.Number] = fault(m)
		}
	}
	reasons[messages[0].Number] = first
	return s.feed.refuseEach(ctx, &messages[0], func(m *link.Message) *hop.Error { return reasons[m.Number] })
}

// mayLackKey reports whether Kafka may have refused a record because its topic is compacted, and it has no key.
func (d *destination) mayLackKey(r *kgo.Record, refused *refusal) bool {
	return errors.Is(refused, kerr.InvalidRecord) && r.Key == nil && (d.compacted || d.settingsHidden)
}

// refuseKeyless follows mayLackKey.
//
// A broker that validates records refuses them with the same code. So a topic whose settings are hidden passes
// for compacted only at the second such refusal in a row, and only for the sender of that message.
func (s *session) refuseKeyless(ctx context.Context, d *destination, messages []link.Message, why *hop.Error) error {
	again := s.refusedKeyless[d.topic]
	if d.settingsHidden {
		s.refusedKeyless[d.topic] = true
	}
	return s.refuseAlike(ctx, messages, why, func(m *link.Message) *hop.Error {
		if m.Group == "" && (d.compacted || again && m.From == messages[0].From) {
			return why
		}
		return nil
	})
}

// noteKeyless is told of committed records. One without a key shows that its topic is not compacted.
func (s *session) noteKeyless(records []*kgo.Record) {
	for _, r := range records {
		if r.Key == nil {
			delete(s.refusedKeyless, r.Topic)
		}
	}
}

// refuseTooLarge refuses what exceeds the limit that the producer has just learned of the first message's topic.
func (s *session) refuseTooLarge(ctx context.Context, messages []link.Message, why *hop.Error) error {
	d, err := s.destinationOf(messages[0].To)
	if err != nil {
		return err
	}
	s.capConversions(d.topic)
	return s.refuseAlike(ctx, messages, why, func(m *link.Message) *hop.Error {
		return checkSize(&m.Envelope, m.Payload.Size(), d.topic, d.limit)
	})
}

// capConversions has the queue stop unpacking a topic's messages at its limit, since all others wait meanwhile.
// That lasts only while the limit is new, so that one which is raised refuses nothing.
func (s *session) capConversions(topic string) {
	exceeded := map[string]time.Time{}
	for other, at := range s.exceeded {
		if time.Since(at) < recheckInterval {
			exceeded[other] = at
		}
	}
	exceeded[topic] = time.Now()
	s.exceeded = exceeded
	s.feed.maxSize = func(to string) int64 {
		name := cmp.Or(s.options.Topic, to)
		if time.Since(exceeded[name]) >= recheckInterval {
			return 0
		}
		return int64(s.limits.of(name))
	}
}
