package kafka

import (
	"cmp"
	"context"
	"fmt"
)

// A pin is the number of partitions that a topic's groups are hashed over. Following the topic as it
// grows would move groups, and let a reader see their newer messages before their older ones.
type pin struct {
	identity
	Partitions int32 `json:"partitions"`
}

func pinKey(topic string) string { return "kafka/pin/" + topic }

func (l *Link) pin(ctx context.Context, t topic) (int32, error) {
	key := pinKey(t.name)
	var stored pin
	old, err := loadCheckpoint(l.checkpoints, key, &stored)
	if err != nil {
		return 0, err
	}
	current := pin{t.identity, t.partitions}
	if old != nil && stored.matches(t.identity) {
		current.Partitions = stored.Partitions
	} else if old != nil {
		l.log.Warn().Msgf("topic %q was created anew: what was delivered to the old one is not sent again", t.name)
	}
	current.Partitions = cmp.Or(l.options.PinPartitions, current.Partitions)
	if current.Partitions > t.partitions {
		why := fmt.Errorf("topic %q has %d partitions, but its groups are pinned to %d: add partitions, or set pin_partitions to %[2]d", t.name, t.partitions, current.Partitions)
		return 0, &topicError{t.name, why}
	}
	if current.Partitions < t.partitions && l.options.PinPartitions == 0 {
		l.cluster.warnOnce(l.log, "topic %q now has %d partitions; to keep each group's order, only the first %d are used until pin_partitions says otherwise", t.name, t.partitions, current.Partitions)
	}
	// A peer's link leaves the change to movePin.
	if l.isPeer() && old != nil && stored.matches(t.identity) && stored.Partitions != current.Partitions && stored.Partitions <= t.partitions {
		current.Partitions = stored.Partitions
		l.cluster.warnOnce(l.log, "the groups stay on %d partitions of topic %q until all that was sent to the peer has an outcome", stored.Partitions, t.name)
	}
	if current != stored {
		err = l.checkpoints.Save(ctx, replacing(key, old, current))
	}
	return current.Partitions, err
}

// isPeer tells a peer's link from a front's, which has no one topic.
func (l *Link) isPeer() bool { return !l.isRoute && l.options.Topic != "" }

// movePin takes up a new pin_partitions once no message that could be overtaken is on its way to the peer.
// An upload must end first too, since its fragments have to stay in one partition.
func (s *peerSender) movePin(ctx context.Context) error {
	d, wanted := s.destination, s.options.PinPartitions
	if wanted == 0 || wanted == d.partitions || s.state.Upload != nil || len(s.state.Ahead)+len(s.state.Abandoned) > 0 {
		return nil
	}
	if _, sent, err := s.stream.Unsettled(); sent || err != nil {
		return err
	}
	var moved pin
	old, err := loadCheckpoint(s.checkpoints, pinKey(d.topic), &moved)
	if err != nil {
		return err
	}
	moved.Partitions = wanted
	if err := s.checkpoints.Save(ctx, replacing(pinKey(d.topic), old, moved)); err != nil {
		return err
	}
	d.partitions, d.turn = wanted, 0
	s.log.Info().Msgf("the groups are now spread over %d partitions of topic %q", wanted, d.topic)
	return nil
}
