package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

// A leaderlessConn tells its client that a topic's partitions have no leader, which kfake cannot.
type leaderlessConn struct {
	net.Conn
	topic *atomic.Pointer[string]
	// versions has the version of each metadata request, by its correlation id.
	versions sync.Map
	unread   bytes.Reader
}

// Write is given one whole request: its size, key, version, correlation id, and the rest.
func (c *leaderlessConn) Write(request []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Metadata {
		c.versions.Store(binary.BigEndian.Uint32(request[8:]), int16(binary.BigEndian.Uint16(request[6:])))
	}
	return c.Conn.Write(request)
}

func (c *leaderlessConn) Read(p []byte) (int, error) {
	if c.unread.Len() > 0 {
		return c.unread.Read(p)
	}
	answer, err := readAnswer(c.Conn)
	if err != nil {
		return 0, err
	}
	version, isMetadata := c.versions.LoadAndDelete(binary.BigEndian.Uint32(answer))
	if topic := c.topic.Load(); isMetadata && topic != nil {
		// The answer begins with its correlation id and an empty list of tags.
		const head = 5
		metadata := kmsg.MetadataResponse{Version: version.(int16)}
		if err := metadata.ReadFrom(answer[head:]); err != nil {
			return 0, err
		}
		for _, t := range metadata.Topics {
			for i := 0; t.Topic != nil && *t.Topic == *topic && i < len(t.Partitions); i++ {
				t.Partitions[i].Leader, t.Partitions[i].ErrorCode = -1, kerr.LeaderNotAvailable.Code
			}
		}
		answer = metadata.AppendTo(slices.Clone(answer[:head]))
	}
	c.unread.Reset(withSize(answer))
	return c.unread.Read(p)
}

// A trouble is set up before a node starts. It then strikes one topic, until it is mended.
type trouble func(k *testCluster) (strike func(topic string) (mend func()))

func failing(request kmsg.Key, with *kerr.Error) trouble {
	return func(k *testCluster) func(string) func() {
		return func(topic string) func() {
			return k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{request}, Topic: topic, Err: with, Count: -1}).Remove
		}
	}
}

func withoutLeader(k *testCluster) func(string) func() {
	var leaderless atomic.Pointer[string]
	network := k.network
	k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := network(ctx, kind, address)
		return &leaderlessConn{Conn: conn, topic: &leaderless}, err
	}
	return func(topic string) func() {
		leaderless.Store(&topic)
		mend := failing(kmsg.Produce, kerr.NotLeaderForPartition)(k)(topic)
		return func() {
			mend()
			leaderless.Store(nil)
		}
	}
}

func TestOneTopicsTroubleHoldsUpNoOtherAndShows(t *testing.T) {
	// A transaction that is under way when the trouble strikes may have to run out of time.
	const once = stepTimeout + 5*time.Second
	for name, c := range map[string]struct {
		trouble trouble
		within  time.Duration
	}{
		"denied":           {failing(kmsg.Produce, kerr.TopicAuthorizationFailed), 2 * time.Second},
		"too few replicas": {failing(kmsg.Produce, kerr.NotEnoughReplicas), once},
	} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				strike := c.trouble(k)
				good, bad := k.topic(1), k.topic(1)
				n := k.node("").start()
				n.deliver(bad, "before")
				mend := strike(bad)

				began := time.Now()
				must(t, n.offer(message(bad, "g", "first"), message(good, "g", "a"), message(bad, "g", "second"), message(good, "g", "b")))
				n.await("b", hop.Delivered)
				if took := time.Since(began); took > c.within {
					t.Errorf("the other topic waited %v", took)
				}
				n.awaitDown(bad)
				if trail := n.status("first").Trail; !slices.ContainsFunc(trail, func(e hop.Event) bool { return strings.Contains(e.Reason, bad) }) {
					t.Errorf("the trail does not say why the message waits: %+v", trail)
				}
				n.start().deliver(good, "c")
				n.expectStored("first", "second")

				mend()
				n.await("second", hop.Delivered)
				n.awaitLink(engine.Kafka, engine.Up, "")
				k.expect(bad, "before", "first", "second")
				k.expect(good, "a", "b", "c")
			})
		})
	}
}

func TestBacklogForABarredTopicHoldsUpNoOtherAndIsNotGivenUp(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		mend := failing(kmsg.CreateTopics, kerr.TopicAuthorizationFailed)(k)("barred")
		n := k.node("").start()
		ids := numbered("m", firstWindow+100)
		var backlog []link.Submission
		for _, id := range ids {
			backlog = append(backlog, message("barred", "", id))
		}
		must(t, n.offer(backlog...))
		began := time.Now()
		n.deliver("open", "passes")
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("the other topic waited %v", took)
		}
		n.awaitDown("Create on a topic that is missing")

		mend()
		for _, id := range ids {
			n.await(id, hop.Delivered)
		}
		if got := len(k.committed("barred")); got != len(ids) {
			t.Errorf("the topic holds %d records, want %d", got, len(ids))
		}
	})
}

func TestTopicWithoutALeaderIsNotWrittenAndHoldsUpNoOther(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		mend := strike(bad)
		n := k.node("").start()
		must(t, n.offer(message(bad, "g", "waits"), message(good, "g", "passes")))
		n.await("passes", hop.Delivered)
		n.awaitDown("no leader")
		mend()
		n.await("waits", hop.Delivered)
		k.expect(bad, "waits")
	})
}

// A further transaction would erase the decision that the partition may have missed.
func TestLinkWaitsForTheLeaderOfAPartitionThatItHasWritten(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		strike := withoutLeader(k)
		good, bad := k.topic(1), k.topic(1)
		n := k.node("").start()
		n.deliver(bad, "a")
		mend := strike(bad)
		n.start().accept(good, "b")
		n.awaitDown(bad)
		n.expectStored("b")
		mend()
		n.await("b", hop.Delivered)
	})
}
