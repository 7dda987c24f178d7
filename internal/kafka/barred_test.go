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

// An editingConn changes the answers to one kind of request, to say what kfake cannot.
type editingConn struct {
	net.Conn
	key  kmsg.Key
	edit func(kmsg.Response)
	// versions has the version of each such request, by its correlation id.
	versions sync.Map
	unread   bytes.Reader
}

// Write is given one whole request: its size, key, version, correlation id, and the rest.
func (c *editingConn) Write(request []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) == c.key {
		c.versions.Store(binary.BigEndian.Uint32(request[8:]), int16(binary.BigEndian.Uint16(request[6:])))
	}
	return c.Conn.Write(request)
}

func (c *editingConn) Read(p []byte) (int, error) {
	if c.unread.Len() > 0 {
		return c.unread.Read(p)
	}
	answer, err := readAnswer(c.Conn)
	if err != nil {
		return 0, err
	}
	if version, edited := c.versions.LoadAndDelete(binary.BigEndian.Uint32(answer)); edited {
		// The answer begins with its correlation id and an empty list of tags.
		const head = 5
		response := c.key.Response()
		response.SetVersion(version.(int16))
		if err := response.ReadFrom(answer[head:]); err != nil {
			return 0, err
		}
		c.edit(response)
		answer = response.AppendTo(slices.Clone(answer[:head]))
	}
	c.unread.Reset(withSize(answer))
	return c.unread.Read(p)
}

func (k *testCluster) editAnswers(key kmsg.Key, edit func(kmsg.Response)) {
	network := k.network
	k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := network(ctx, kind, address)
		return &editingConn{Conn: conn, key: key, edit: edit}, err
	}
}

// rememberDecisions has kfake describe an id as Kafka does: with the timeout that it was last taken with,
// and with the decision on a transaction since then.
func (k *testCluster) rememberDecisions() {
	var timeouts, committed sync.Map
	k.fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch r := request.(type) {
		case *kmsg.InitProducerIDRequest:
			if r.TransactionalID != nil {
				timeouts.Store(*r.TransactionalID, r.TransactionTimeoutMillis)
				committed.Delete(*r.TransactionalID)
			}
		case *kmsg.EndTxnRequest:
			committed.Store(r.TransactionalID, r.Commit)
		}
		return nil, nil, false
	})
	k.editAnswers(kmsg.DescribeTransactions, func(response kmsg.Response) {
		states := response.(*kmsg.DescribeTransactionsResponse).TransactionStates
		for i := range states {
			s := &states[i]
			if timeout, taken := timeouts.Load(s.TransactionalID); taken {
				s.TimeoutMillis = timeout.(int32)
			}
			if commit, _ := committed.Load(s.TransactionalID); commit == true && s.State == "Empty" {
				s.State = "CompleteCommit"
			}
		}
	})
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
	k.editAnswers(kmsg.Metadata, func(response kmsg.Response) {
		topic := leaderless.Load()
		for _, t := range response.(*kmsg.MetadataResponse).Topics {
			for i := 0; topic != nil && t.Topic != nil && *t.Topic == *topic && i < len(t.Partitions); i++ {
				t.Partitions[i].Leader, t.Partitions[i].ErrorCode = -1, kerr.LeaderNotAvailable.Code
			}
		}
	})
	k.rememberDecisions()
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
		"no leader":        {withoutLeader, once},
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
