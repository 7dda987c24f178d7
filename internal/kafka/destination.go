package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
)

// DefaultPartitions is the size of a topic that a link creates, unless its route says.
const DefaultPartitions = 12

// A destination is a topic that is ready to be written to.
type destination struct {
	topic string
	limit int32
	// partitions are those that are pinned, and allPartitions those that the topic has.
	partitions, allPartitions int32
	// settingsHidden says that the topic may be compacted though it is not known to be.
	compacted, settingsHidden bool
	// javaHash chooses a key's partition as the Java client does.
	javaHash kgo.TopicPartitioner
	// turn is the partition of the next record without a key.
	turn int32
}

func (d *destination) address(r *kgo.Record) {
	r.Topic = d.topic
	if r.Key != nil {
		r.Partition = int32(d.javaHash.Partition(r, int(d.partitions)))
		return
	}
	r.Partition = d.turn
	d.turn = (d.turn + 1) % d.partitions
}

// addressInLane keeps the records of a lane, which have no key, in one partition.
func (d *destination) addressInLane(r *kgo.Record, lane string) {
	if r.Key != nil || lane == "" {
		d.address(r)
		return
	}
	r.Topic = d.topic
	r.Partition = int32(d.javaHash.Partition(&kgo.Record{Key: []byte(lane)}, int(d.partitions)))
}

// findTopic creates a missing topic if the link may.
func (l *Link) findTopic(ctx context.Context, client *kgo.Client, name string) (topic, error) {
	if l.options.CreateForParties || !l.isNamedByParty(name) {
		return l.cluster.writableTopic(ctx, client, name, cmp.Or(l.options.Partitions, l.options.PinPartitions, DefaultPartitions), nil)
	}
	t, err := existingTopic(ctx, client, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = fmt.Errorf("topic %q: %w", name, errNamedByParty)
	}
	return t, err
}

// prepare finds a topic, and learns its limit and its pinned partitions.
func (l *Link) prepare(p *producer, name string) (*destination, error) {
	ctx, done := p.step()
	defer done()
	t, err := l.findTopic(ctx, p.client, name)
	if err != nil {
		return nil, err
	}
	if l.shared && t.leaderless {
		return nil, errNoLeader(name)
	}
	settings, err := l.cluster.auditTopic(ctx, p.client, l.log, t)
	if err != nil {
		return nil, err
	}
	if err := l.limits.learn(ctx, name, settings); err != nil {
		return nil, err
	}
	pinned, err := l.pin(ctx, t)
	if errors.Is(err, link.ErrStale) {
		pinned, err = l.pin(ctx, t) // Another route to the same topic came first.
	}
	if err != nil {
		return nil, err
	}
	return &destination{
		topic: name, limit: l.limits.of(name), partitions: pinned, allPartitions: t.partitions,
		compacted: strings.Contains(settings["cleanup.policy"], "compact"), settingsHidden: len(settings) == 0,
		javaHash: kgo.StickyKeyPartitioner(nil).ForTopic(name),
	}, nil
}
