package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// Recipients whose topics share a link also share its queue. So the messages for a topic that cannot be
// written, though the cluster works, leave that queue and are tried again later.

const (
	// barShown is how long after its last try a barred topic shows the link as down. By then nothing waits for it.
	barShown = 2 * link.MaxPutOff
	// barPerFailure is how many times as long as a failed transaction has taken its topic stays barred.
	barPerFailure = 2
)

// A topicError is a fault that may be one topic's alone.
type topicError struct {
	topic string
	cause error
}

func (e *topicError) Error() string { return e.cause.Error() }
func (e *topicError) Unwrap() error { return e.cause }

func errNoLeader(topic string) *topicError {
	return &topicError{topic, fmt.Errorf("a partition of topic %q has no leader", topic)}
}

// A barredTopic is one that the link does not try for a while.
type barredTopic struct {
	cause error
	lasts time.Duration
	// since is zero until a message has met the bar, so that it cannot run out while the link recovers.
	since time.Time
}

func (b *barredTopic) Error() string { return b.cause.Error() }
func (b *barredTopic) Unwrap() error { return b.cause }

type barredTopics map[string]*barredTopic

func (b barredTopics) add(name string, cause error, lasts time.Duration) {
	// To forget a bar only has its topic tried sooner.
	for other := range b {
		if len(b) < maxDestinations {
			break
		}
		delete(b, other)
	}
	b[name] = &barredTopic{cause: cause, lasts: max(lasts, recheckInterval)}
}

// meet returns the bar on a topic, unless it is time to try the topic again.
func (b barredTopics) meet(name string) error {
	bar := b[name]
	if bar == nil {
		return nil
	}
	if bar.since.IsZero() {
		bar.since = time.Now()
	}
	if time.Since(bar.since) < bar.lasts {
		return bar
	}
	return nil
}

// any returns a bar for which messages may be waiting, and forgets the others that it comes across.
func (b barredTopics) any() error {
	for name, bar := range b {
		if bar.since.IsZero() || time.Since(bar.since) < bar.lasts+barShown {
			return bar
		}
		delete(b, name)
	}
	return nil
}

// barIfOwnFault tells what is wrong with one recipient's topic from what is wrong with the link.
func (l *Link) barIfOwnFault(name string, err error) error {
	_, own := errors.AsType[*topicError](err)
	own = own || errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.PolicyViolation) || errors.Is(err, errNotCreated)
	switch {
	case l.options.Topic != "":
		return err
	case l.isUnknown(name, err):
		return errNoSuchTopic(name)
	case errors.Is(err, kerr.InvalidTopicException):
		return hop.Errorf(hop.Refused, "%v", err)
	case !own || !l.shared:
		return err
	}
	l.barred.add(name, err, recheckInterval)
	return l.barred.meet(name)
}

// barAfterFailure bars the topic for which a transaction has failed, if there is one. The others have waited
// for that transaction, and so get the link to themselves for longer.
func (l *Link) barAfterFailure(err error, took time.Duration) {
	if failed, ok := errors.AsType[*topicError](err); ok && l.shared {
		l.barred.add(failed.topic, failed, barPerFailure*took)
	}
}

// putOff has the first of messages tried again later, and with it the others for its topic.
func (s *session) putOff(ctx context.Context, messages []link.Message, bar *barredTopic) error {
	var numbers []uint64
	for i := range messages {
		if messages[i].To == messages[0].To {
			numbers = append(numbers, messages[i].Number)
		}
	}
	if err := s.feed.settle(); err != nil {
		return err
	}
	s.showHealth()
	return s.stream.PutOff(ctx, numbers, bar.Error())
}
