package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// LinkOptions describe a route's way into Kafka.
type LinkOptions struct {
	// Name is the route's stable name.
	Name string
	// Topic is empty to send each message to the topic that is named like its recipient.
	Topic string
	// OneRecipient says that all messages go to one topic even so.
	OneRecipient bool
	// NamedByParty, if set, reports the topics whose names a party chose, and not the operator.
	// The link creates such a topic only with CreateForParties.
	NamedByParty     func(topic string) bool
	CreateForParties bool
	// Partitions is the size of a topic that the link creates.
	Partitions int32
	// PinPartitions replaces the number of partitions that the link first saw.
	PinPartitions int32
	Log           zerolog.Logger
}

// A Link sends one queue to Kafka. It is made before the engine, which needs its Admit.
type Link struct {
	cluster *Cluster
	options LinkOptions
	log     zerolog.Logger
	limits  *sizeLimits
	// shared says that the queue holds messages for several topics.
	shared bool
	// isRoute is false for the link of a peer or a front.
	isRoute bool
	// unfinishedKey names the checkpoint that exists while one of the link's ids is tied up. The link then
	// connects without a message to send, since some partition's readers wait for it.
	unfinishedKey string
	// clientOptions are applied last to each producer.
	clientOptions []kgo.Opt

	stream      link.Stream
	checkpoints Store

	// These outlive a session, and only sessions use them.
	ledger     *ledger
	pace       pace
	barred     barredTopics
	rival      error
	rivalUntil time.Time
}

// NewLink returns a link that does nothing until Attach and Run.
func NewLink(cluster *Cluster, options LinkOptions) *Link {
	l := newLink(cluster, options, "kafka/"+options.Name)
	l.isRoute = true
	l.shared = options.Topic == "" && !options.OneRecipient
	return l
}

// newLink takes the name under which operators see the link.
func newLink(cluster *Cluster, options LinkOptions, shown string) *Link {
	return &Link{
		cluster: cluster,
		options: options,
		log:     options.Log.With().Str("link", shown).Logger(),
		limits:  newSizeLimits(options.Name),
		barred:  barredTopics{},

		unfinishedKey: link.Unfinished + shown,
	}
}

// Attach gives the link its queue, and recalls its topics' limits. It belongs before intake starts.
func (l *Link) Attach(stream link.Stream, checkpoints Store) error {
	l.stream, l.checkpoints = stream, checkpoints
	l.ledger = newLedger(l.cluster, checkpoints, url.PathEscape(l.options.Name))
	return l.limits.load(checkpoints)
}

// Run sends until ctx ends. It returns once the open transaction is finished or given up.
func (l *Link) Run(ctx context.Context) {
	var rechecking sync.WaitGroup
	defer rechecking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rechecking.Go(func() { l.limits.recheck(ctx, l.cluster) })
	l.stream.Run(ctx, func(ctx context.Context) error {
		for {
			if err := l.awaitWork(ctx); err != nil {
				return err
			}
			err := l.sendInTurn(ctx)
			if stop, ok := errors.AsType[*link.Stop](err); ok {
				// The operator who resumes the link has been told why it stopped, so it then finds its own place.
				stop.Position = &link.Position{}
			}
			if err != nil {
				return l.explain(err)
			}
		}
	})
}

// awaitWork returns when there is a reason to connect. It leaves Next alone, which would raise
// the offered mark before Kafka's has been compared with it.
func (l *Link) awaitWork(ctx context.Context) error {
	owed, err := l.owesRecovery()
	if err != nil {
		return err
	}
	if owed {
		return ctx.Err()
	}
	select {
	case <-l.stream.Ready():
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Admit refuses, without waiting for anything, a message that the link could never carry.
func (l *Link) Admit(e *hop.Envelope) error {
	name, why := l.topicOf(e.To)
	if why != nil {
		return why
	}
	if why := checkSize(e, e.Size, name, l.limits.of(name)); why != nil {
		l.limits.doubt(name)
		return why
	}
	return nil
}

func (l *Link) topicOf(recipient string) (string, *hop.Error) {
	if l.options.Topic != "" {
		return l.options.Topic, nil
	}
	if err := CheckTopic(recipient); err != nil {
		return "", hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and %q %v", recipient, err)
	}
	if recipient == l.cluster.stateTopic() {
		return "", hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and %q is the state topic", recipient)
	}
	if l.cluster.Reserved != nil && l.cluster.Reserved(recipient) {
		return "", hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and %q is one that carries traffic between nodes", recipient)
	}
	return recipient, nil
}

func checkSize(e *hop.Envelope, payloadSize int64, topic string, limit int32) *hop.Error {
	if size := recordBytes(e, payloadSize); size > int64(limit) {
		return hop.Errorf(hop.TooLarge, "the message takes %d bytes with its headers, and Kafka topic %q was last known to take %d (max.message.bytes, or segment.bytes if less)", size, topic, limit)
	}
	return nil
}

// explain adds what an operator can do about err.
func (l *Link) explain(err error) error {
	switch {
	case isDenied(err):
		data := cmp.Or(l.options.Topic, "<each recipient>")
		return fmt.Errorf("%w The link needs these ACLs: Write on transactional id %q; Read and Write on topic %q; Write on topic %q; Create on a topic that is missing",
			err, l.ledger.id, l.cluster.stateTopic(), data)
	case errors.Is(err, kgo.ErrRecordTimeout):
		return fmt.Errorf("%w; a partition may have no leader, or fewer replicas in sync than %s", err, minInSyncSetting)
	case isFenced(err):
		return fmt.Errorf("%w Either the transaction timed out, or another node is also named %q", err, l.checkpoints.Node())
	}
	return err
}
