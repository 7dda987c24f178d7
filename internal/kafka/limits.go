package kafka

import (
	"context"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

const (
	// defaultRecordBytes is Kafka's default for max.message.bytes.
	defaultRecordBytes = 1048588
	// A record is whole in memory, so there is a limit whatever the topic allows. The client sets the least.
	minRecordBytes, maxRecordBytes = 512, 64 << 20
	// recheckInterval spaces the look-ups that refused senders cause.
	recheckInterval = time.Second
)

// sizeLimits remembers what a link's topics take, so that intake never has to ask Kafka.
type sizeLimits struct {
	key         string
	checkpoints link.Checkpoints
	// known holds the limits that are not Kafka's default. A stored map is never changed.
	known atomic.Pointer[map[string]int32]
	// saving is the lock of those who replace known.
	saving wake.Lock
	// doubted receives the topics whose limit has turned a sender away.
	doubted chan string
}

func newSizeLimits(name string) *sizeLimits {
	s := &sizeLimits{key: "kafka/limits/" + name, saving: wake.NewLock(), doubted: make(chan string, 4)}
	s.known.Store(&map[string]int32{})
	return s
}

func (s *sizeLimits) load(checkpoints link.Checkpoints) error {
	s.checkpoints = checkpoints
	known := map[string]int32{}
	if _, err := loadCheckpoint(checkpoints, s.key, &known); err != nil {
		return err
	}
	s.known.Store(&known)
	return nil
}

func (s *sizeLimits) of(topic string) int32 {
	if limit, ok := (*s.known.Load())[topic]; ok {
		return limit
	}
	return defaultRecordBytes
}

// learn keeps the limit that a topic's settings name, if they name one.
func (s *sizeLimits) learn(ctx context.Context, topic string, settings map[string]string) error {
	stated, _ := strconv.ParseInt(settings["max.message.bytes"], 10, 64)
	// A broker also refuses a batch that is larger than a segment of its log.
	if segment, _ := strconv.ParseInt(settings["segment.bytes"], 10, 64); segment > 0 {
		stated = min(stated, segment)
	}
	limit := int32(min(max(stated, minRecordBytes), maxRecordBytes))
	if stated <= 0 || limit == s.of(topic) {
		return nil
	}
	if err := s.saving.Acquire(ctx); err != nil {
		return err
	}
	defer s.saving.Unlock()
	old, err := s.checkpoints.Load(s.key)
	if err != nil {
		return err
	}
	known := maps.Clone(*s.known.Load())
	known[topic] = limit
	if limit == defaultRecordBytes {
		delete(known, topic)
	}
	if err := s.checkpoints.Save(ctx, replacing(s.key, old, known)); err != nil {
		return err
	}
	s.known.Store(&known)
	return nil
}

// doubt has a topic's limit looked up soon. Without that, a link whose every message is over the
// remembered limit would never connect, and never learn that the topic takes more.
func (s *sizeLimits) doubt(topic string) {
	select {
	case s.doubted <- topic:
	default:
	}
}

// recheck looks up doubted limits until ctx ends.
func (s *sizeLimits) recheck(ctx context.Context, cluster *Cluster) {
	for {
		select {
		case topic := <-s.doubted:
			// If this fails, the next refusal asks again.
			_ = s.lookUp(ctx, cluster, topic)
			_ = sleep(ctx, recheckInterval)
		case <-ctx.Done():
			return
		}
	}
}

func (s *sizeLimits) lookUp(ctx context.Context, cluster *Cluster, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	client, err := cluster.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	settings, err := topicSettings(ctx, client, topic)
	if err != nil {
		return err
	}
	return s.learn(ctx, topic, settings)
}
