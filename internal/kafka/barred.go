package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// barredPatience is how long one recipient's topic may hold up other recipients.
	barredPatience = time.Minute
	// maxLookAhead bounds the search for those, since the engine remembers each message that it offers.
	maxLookAhead = maxWindow
)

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
	case l.isUnknown(name, err):
		return hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and there is no topic %q that this node may write", name)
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
		why := hop.Errorf(hop.Refused, "%v", bar)
		return s.refuseAlike(ctx, messages, why, func(*link.Message) *hop.Error { return why })
	}
	if time.Since(bar.since) < barredPatience {
		return bar
	}
	// Looking ahead moves the queue on. The next session's Resume moves it back.
	var recipients []string
	for seen := 0; len(messages) > 0; {
		for i := range messages {
			recipients = append(recipients, messages[i].To)
		}
		if seen += len(messages); seen >= maxLookAhead {
			recipients = append(recipients, s.admitted.list()...)
			break
		}
		var err error
		if messages, err = s.feed.next(ctx); err != nil {
			return err
		}
	}
	var ahead []*barredTopic
	for _, recipient := range slices.Compact(recipients) {
		_, err := s.destinationOf(recipient)
		if other, ok := errors.AsType[*barredTopic](err); ok {
			ahead = append(ahead, other)
		} else if err == nil {
			for _, other := range ahead {
				other.givenUp = true
			}
			return bar
		} else if hop.CodeOf(err) == "" {
			return err
		}
	}
	bar.since = time.Now()
	return bar
}

// recentRecipients is a sample of those whom messages were admitted for. It stands in for the part of a
// queue that is too far ahead to read.
type recentRecipients struct {
	mu    sync.Mutex
	names [16]string
	next  int
}

func (r *recentRecipients) add(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.names[:], name) {
		r.names[r.next], r.next = name, (r.next+1)%len(r.names)
	}
}

func (r *recentRecipients) list() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.names[:]), func(name string) bool { return name == "" })
}
