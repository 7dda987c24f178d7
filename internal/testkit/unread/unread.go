// Package unread has kfake lose the records that a topic's one reader has not fetched yet, as a broker
// does that dies before it has synced them. kfake cannot cut a log, so its fetches are moved past them.
package unread

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Tails follows how far each partition of a cluster has been fetched.
type Tails struct {
	cluster *kfake.Cluster

	mu      sync.Mutex
	fetched map[partition]int64
	lost    map[partition][]span
}

type partition struct {
	topic  [16]byte
	number int32
}

// A span is the offsets from first up to, but not including, end.
type span struct{ first, end int64 }

// Watch must be called before anybody reads.
func Watch(cluster *kfake.Cluster) *Tails {
	t := &Tails{cluster: cluster, fetched: map[partition]int64{}, lost: map[partition][]span{}}
	cluster.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		t.steer(request.(*kmsg.FetchRequest))
		return nil, nil, false
	})
	return t
}

func (t *Tails) steer(fetch *kmsg.FetchRequest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, topic := range fetch.Topics {
		for i := range topic.Partitions {
			asked := &topic.Partitions[i]
			p := partition{topic.TopicID, asked.Partition}
			for _, lost := range t.lost[p] {
				if lost.first <= asked.FetchOffset && asked.FetchOffset < lost.end {
					asked.FetchOffset = lost.end
				}
			}
			t.fetched[p] = asked.FetchOffset
		}
	}
}

// Lose loses what is unread in some partitions of a topic, or in all, and reports whether there was any.
func (t *Tails) Lose(topic string, only ...int32) (lostAny bool) {
	id := t.cluster.TopicInfo(topic).TopicID
	partitions := t.cluster.PartitionInfos(topic)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, info := range partitions {
		p := partition{id, info.Partition}
		chosen := len(only) == 0 || slices.Contains(only, info.Partition)
		if chosen && t.fetched[p] < info.LastStableOffset {
			t.lost[p] = append(t.lost[p], span{t.fetched[p], info.LastStableOffset})
			lostAny = true
		}
	}
	return lostAny
}
