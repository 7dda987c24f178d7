package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// barredPatience is how long one recipient's topic may hold up other recipients.
const barredPatience = time.Minute

// A barredTopic is a recipient's topic that the cluster, though it works, does not let the link write.
//
// That takes the link down like any missing right. But recipients share the link's queue, so once
// the topic has kept a writable one waiting for barredPatience, its own messages become dead letters.
type barredTopic struct {
	cause     error
	checkedAt time.Time
	// since is when it was barred, or last found to hold up nobody.
	since   time.Time
	givenUp bool
}

func (b *barredTopic) Error() string { return b.cause.Error() }
func (b *barredTopic) Unwrap() error { return b.cause }

type barredTopics map[string]*barredTopic

// recent returns the bar on a topic if it was seen a moment ago, so that a backlog does not ask once a message.
func (b barredTopics) recent(name string) error {
	if bar := b[name]; bar != nil && time.Since(bar.checkedAt) < recheckInterval {
		return bar
	}
	return nil
}

// barIfOwnFault tells what is wrong with one recipient's topic from what is wrong with the link.
func (l *Link) barIfOwnFault(name string, err error) error {
	switch {
	case l.options.Topic != "":
		return err
	case errors.Is(err, kerr.InvalidTopicException):
		return hop.Errorf(hop.Refused, "%v", err)
	case !errors.Is(err, kerr.TopicAuthorizationFailed) && !errors.Is(err, kerr.PolicyViolation) && !errors.Is(err, errNotCreated):
		return err
	}
	bar := l.barred[name]
	if bar == nil {
		bar = &barredTopic{since: time.Now()}
		l.barred.makeRoom()
		l.barred[name] = bar
	}
	bar.cause, bar.checkedAt = err, time.Now()
	return bar
}

// makeRoom forgets some topic if there are too many. That only makes its recipient's patience start again.
func (b barredTopics) makeRoom() {
	for name := range b {
		if len(b) < maxDestinations {
			return
		}
		delete(b, name)
	}
}

// passBarred refuses the first of messages if its topic is given up. Otherwise it ends the session.
func (s *session) passBarred(ctx context.Context, bar *barredTopic, messages []link.Message) error {
	if bar.givenUp {
		return s.refuse(ctx, &messages[0], hop.Errorf(hop.Refused, "%v", bar))
	}
	if time.Since(bar.since) < barredPatience {
		return bar
	}
	// Looking ahead moves the queue on. The next session's Resume moves it back.
	passed := map[*barredTopic]bool{}
	for len(messages) > 0 {
		for i := range messages {
			_, err := s.destinationOf(&messages[i])
			if other, ok := errors.AsType[*barredTopic](err); ok {
				passed[other] = true
			} else if err == nil {
				for other := range passed {
					other.givenUp = true
				}
				return bar
			} else if hop.CodeOf(err) == "" {
				return err
			}
		}
		var err error
		if messages, err = s.next(ctx); err != nil {
			return err
		}
	}
	bar.since = time.Now()
	return bar
}
