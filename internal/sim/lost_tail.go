package sim

import (
	"time"
)

// A peerTopic is one that a node writes for its peer.
type peerTopic struct {
	name   string
	reader *machine
}

// loseTail keeps a peer from its topic for a while, in which Kafka loses what is unread: in one
// partition, or in all. It calls struck if there was anything to lose.
func (b *broker) loseTail(f *fault, struck func()) {
	topic := oneOf(f.random, b.peerTopics...)
	only := oneOf(f.random, nil, []int32{f.random.Int32N(partitions)})
	before, after := between(f.random, 10*time.Millisecond, 3*time.Second), f.duration()
	topic.reader.cutOff.Add(1)
	b.world.schedule.later(before, func() {
		defer topic.reader.cutOff.Add(-1)
		// A link that is idle writes its next roll call within this time.
		for deadline := time.Now().Add(40 * time.Second); time.Now().Before(deadline); {
			if b.tails.Lose(topic.name, only...) {
				b.world.story.tell("Kafka loses the unread tail of %s", topic.name)
				struck()
				break
			}
			if !b.world.sleep(time.Second) {
				return
			}
		}
		b.world.sleep(after)
	})
}
