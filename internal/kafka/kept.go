package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// keptSettings let nothing expire in a cluster's topics. Their readers trim them, which frees whole segments.
func keptSettings() map[string]string {
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "segment.bytes": "134217728"}
}

// keep readies one of a cluster's topics.
func (c *Cluster) keep(ctx context.Context, client *kgo.Client, log zerolog.Logger, name string, partitions int32) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	t, err := c.writableTopic(ctx, client, name, partitions, keptSettings())
	if err != nil {
		return err
	}
	settings, err := c.auditTopic(ctx, client, log, t)
	for _, key := range []string{"cleanup.policy", "retention.ms", "retention.bytes"} {
		if value, known := settings[key]; known && !strings.EqualFold(value, keptSettings()[key]) {
			c.warnOnce(log, "topic %q has %s=%s, so Kafka may delete what the cluster still needs: set it to %s", name, key, value, keptSettings()[key])
		}
	}
	return err
}

// Offsets gives a place in each partition of a topic. One that is missing is the beginning.
type Offsets map[int32]int64

func (p progress) next() Offsets {
	offsets := Offsets{}
	for partition, at := range p.Partitions {
		offsets[partition] = at.Offset
	}
	return offsets
}

// Covers reports whether o is nowhere before other.
func (o Offsets) Covers(other Offsets) bool {
	for partition, offset := range other {
		if o[partition] < offset {
			return false
		}
	}
	return true
}

// Earlier returns the lower offset of each partition.
func (o Offsets) Earlier(other Offsets) Offsets {
	lower := Offsets{}
	for partition, offset := range o {
		lower[partition] = min(offset, other[partition])
	}
	return lower
}

// Later returns the higher offset of each partition.
func (o Offsets) Later(other Offsets) Offsets {
	higher := Offsets{}
	for _, offsets := range []Offsets{o, other} {
		for partition, offset := range offsets {
			higher[partition] = max(higher[partition], offset)
		}
	}
	return higher
}

// Trim deletes a topic's records before some offsets, and reports whether it could. A failure costs only space.
func (c *Cluster) Trim(ctx context.Context, log zerolog.Logger, topic string, before Offsets) bool {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	client, err := c.connect(ctx)
	if err != nil {
		return false
	}
	defer client.Close()
	var offsets kadm.Offsets
	for partition, offset := range before {
		offsets.AddOffset(topic, partition, offset, noEpoch)
	}
	deleted, err := kadm.NewClient(client).DeleteRecords(ctx, offsets)
	if err == nil {
		err = deleted.Error()
	}
	if isDenied(err) {
		c.warnOnce(log, "topic %q cannot be trimmed, and grows without end: grant Delete on it", topic)
	}
	return err == nil
}

// explainToMember adds what an operator can do about a refusal.
func explainToMember(err error) error {
	if isDenied(err) {
		return fmt.Errorf("%w A member needs Read, Write, Create and Delete on the topics that begin with its cluster's name, "+
			"Read and Write on the state topic, and Write on the transactional ids that begin with relay/NODE/", err)
	}
	return err
}
