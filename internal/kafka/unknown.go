package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// errNamedByParty says that a topic is missing, and that the link may not create it.
var errNamedByParty = errors.New("it does not exist, and a party cannot create a topic by naming it")

func (l *Link) isNamedByParty(topic string) bool {
	return l.options.NamedByParty != nil && l.options.NamedByParty(topic)
}

// isUnknown reports whether err shows that a recipient is a sender's mistake, which nobody should wait for.
//
// A cluster with ACLs answers a mistyped name with a denial. If the link has written the topic
// before, a denial is more likely the operator's mistake.
func (l *Link) isUnknown(topic string, err error) bool {
	switch {
	case !l.isNamedByParty(topic):
		return false
	case errors.Is(err, errNamedByParty), errors.Is(err, errNotCreated), errors.Is(err, kerr.PolicyViolation):
		return true
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		pinned, err := l.checkpoints.Load(pinKey(topic))
		return err == nil && len(pinned) == 0
	}
	return false
}

func errNoSuchTopic(name string) *hop.Error {
	return hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and there is no topic %q that this node may write", name)
}

// lookUpTogether returns the recipients that one request shows to be unknown. All who wait behind a flood
// of mistyped names would otherwise wait for a round trip for each. It may miss some.
func (s *session) lookUpTogether(messages []link.Message) map[string]*hop.Error {
	unknown, asked := map[string]*hop.Error{}, map[string]bool{}
	request := kmsg.NewPtrMetadataRequest()
	for i := range messages {
		name, why := s.topicOf(messages[i].To)
		if why == nil && name == messages[i].To && !asked[name] && s.destinations[name] == nil && s.isNamedByParty(name) {
			asked[name] = true
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	if len(asked) < 2 || s.options.CreateForParties {
		return unknown
	}
	ctx, done := s.producer.step()
	defer done()
	response, err := request.RequestWith(ctx, s.producer.client)
	if err != nil {
		return unknown // The look-up of the next name meets that fault too.
	}
	for _, t := range response.Topics {
		err := kerr.ErrorForCode(t.ErrorCode)
		if t.Topic != nil && asked[*t.Topic] && (errors.Is(err, kerr.UnknownTopicOrPartition) || s.isUnknown(*t.Topic, err)) {
			unknown[*t.Topic] = errNoSuchTopic(*t.Topic)
		}
	}
	return unknown
}

// refuseUnknown makes dead letters of all of messages whose recipient is unknown, as the first one's is.
// Refusing them one by one would cost the others two syncs for each.
func (s *session) refuseUnknown(ctx context.Context, messages []link.Message, first *hop.Error) error {
	unknown := s.lookUpTogether(messages)
	unknown[messages[0].To] = first
	for i := range messages {
		recipient := messages[i].To
		if unknown[recipient] != nil {
			continue
		}
		_, err := s.destinationOf(recipient)
		if err == nil {
			continue
		}
		why, _ := errors.AsType[*hop.Error](err)
		if why == nil || why.Code != hop.UnknownRecipient {
			break // That fault is dealt with in its message's turn.
		}
		unknown[recipient] = why
	}
	// A later message may have come after its topic was created, so the broker is asked again for that.
	last := messages[len(messages)-1].Number
	return s.feed.refuseEach(ctx, &messages[0], func(m *link.Message) *hop.Error {
		if m.Number > last {
			return nil
		}
		return unknown[m.To]
	})
}
