package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

// A quota imitates a broker's producer_byte_rate, which kfake lacks. The broker takes every request.
// If the last ten seconds have brought too much, it answers with a throttle, and reads nothing more
// from that connection for so long.
type quota struct {
	bytesPerSecond int

	mu       sync.Mutex
	requests []meteredRequest
}

type meteredRequest struct {
	at   time.Time
	size int
}

func (k *testCluster) imposeQuota(bytesPerSecond int) {
	q, network := &quota{bytesPerSecond: bytesPerSecond}, k.network
	k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := network(ctx, kind, address)
		if err != nil {
			return nil, err
		}
		return &meteredConn{Conn: conn, quota: q}, nil
	}
}

func (q *quota) throttle(size int) time.Duration {
	const window = 10 * time.Second
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = append(q.requests, meteredRequest{time.Now(), size})
	recent := 0
	for _, r := range q.requests {
		if time.Since(r.at) < window {
			recent += r.size
		}
	}
	return max(time.Duration(recent)*time.Second/time.Duration(q.bytesPerSecond)-window, 0)
}

type meteredConn struct {
	net.Conn
	quota      *quota
	mutedUntil time.Time
	// throttles has the throttle of each produce request, by its correlation id.
	throttles sync.Map
	unread    bytes.Reader
}

// Write is given one whole request: its size, key, version, correlation id, and the rest.
func (c *meteredConn) Write(request []byte) (int, error) {
	time.Sleep(time.Until(c.mutedUntil))
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Produce {
		throttle := c.quota.throttle(len(request))
		c.mutedUntil = time.Now().Add(throttle)
		c.throttles.Store(binary.BigEndian.Uint32(request[8:]), throttle)
	}
	return c.Conn.Write(request)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.unread.Len() > 0 {
		return c.unread.Read(p)
	}
	answer, err := readAnswer(c.Conn)
	if err != nil {
		return 0, err
	}
	if throttle, produced := c.throttles.LoadAndDelete(binary.BigEndian.Uint32(answer)); produced {
		// The answer ends with the throttle and an empty list of tags.
		binary.BigEndian.PutUint32(answer[len(answer)-5:], uint32(throttle.(time.Duration).Milliseconds()))
	}
	c.unread.Reset(withSize(answer))
	return c.unread.Read(p)
}

// readAnswer returns a broker's next answer, without the size that precedes it.
func readAnswer(conn io.Reader) ([]byte, error) {
	size := make([]byte, 4)
	if _, err := io.ReadFull(conn, size); err != nil {
		return nil, err
	}
	answer := make([]byte, binary.BigEndian.Uint32(size))
	_, err := io.ReadFull(conn, answer)
	return answer, err
}

func withSize(answer []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...)
}

// acceptSized stores messages of one group, each with a payload of the size.
func (n *node) acceptSized(to string, size int, ids ...string) {
	n.t.Helper()
	var messages []link.Submission
	for _, id := range ids {
		messages = append(messages, sized(message(to, "g", id), size))
	}
	must(n.t, n.offer(messages...))
}

func (n *node) expectNeverDown() {
	n.t.Helper()
	if strings.Contains(n.log.String(), "the link is down") {
		n.t.Error("the link went down")
	}
}

func TestLinkKeepsUpWithABrokersQuota(t *testing.T) {
	testkit.Bulky(t)
	for name, c := range map[string]struct{ quota, links, messages, size int }{
		"256 KiB a second":        {256 << 10, 1, 320, 64 << 10},
		"shared by several links": {256 << 10, 6, 64, 64 << 10},
		"far below one record":    {16 << 10, 1, 4, 900 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				k.imposeQuota(c.quota)
				k.patience = 10 * time.Minute
				ids, began := numbered("m", c.messages), time.Now()
				var nodes []*node
				for range c.links {
					n := k.node(k.topic(1)).start()
					n.acceptSized("orders", c.size, ids...)
					nodes = append(nodes, n)
				}
				for _, n := range nodes {
					n.await(ids[len(ids)-1], hop.Delivered)
					n.expectNeverDown()
				}
				took, allowed := time.Since(began), time.Duration(c.links*c.messages*c.size/c.quota)*time.Second
				if took > allowed*5/4 {
					t.Errorf("it took %v of virtual time, and the quota allows it in %v", took, allowed)
				}
				for _, n := range nodes {
					k.expect(n.options.Topic, ids...)
				}
			})
		})
	}
}

// A slowConn takes its time to write, as a thin line does. No broker tells of that.
type slowConn struct {
	net.Conn
	bytesPerSecond int
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / time.Duration(c.bytesPerSecond))
	return c.Conn.Write(p)
}

func (k *testCluster) slowDown(bytesPerSecond int) {
	network := k.network
	k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := network(ctx, kind, address)
		return slowConn{conn, bytesPerSecond}, err
	}
}

func TestPeersOutcomesCrossASlowLine(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.slowDown(10 << 10)
		k.patience = 10 * time.Minute
		edge, hub := k.pair()
		ids := numbered(strings.Repeat("a long id ", 20), 600)
		edge.start().cross(hub.start(), "they have met")
		edge.forward(ids...)
		time.Sleep(time.Minute) // The hub then owes all their outcomes at once.
		hub.expectInbox(ids...)
		edge.await(ids[len(ids)-1], hop.Delivered)
	})
}

func TestLinkFindsATransactionSizeThatASlowLineCarries(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.slowDown(20 << 10)
		n := k.node(k.topic(1)).start()
		ids := numbered("m", 128)
		n.acceptSized("orders", 8<<10, ids...)
		n.await(ids[len(ids)-1], hop.Delivered)
		k.expect(n.options.Topic, ids...)
	})
}

func TestPeerKeepsUpWithABrokersQuota(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		k.imposeQuota(128 << 10)
		k.patience = 10 * time.Minute
		edge, hub := k.pair()
		edge.start().cross(hub.start(), "they have met")
		logged := len(edge.log.String())
		ids := numbered("m", 64)
		edge.acceptSized(inbox, 8<<20, "large")
		edge.acceptSized(inbox, 64<<10, ids...)
		hub.pull(1 + len(ids))
		edge.await(ids[len(ids)-1], hop.Delivered)
		if strings.Contains(edge.log.String()[logged:], "the link is down") {
			t.Error("the link went down")
		}
	})
}

// A throttledReader waits before each fetch, as a client does that is over its consumer_byte_rate.
type throttledReader struct{ net.Conn }

func (c throttledReader) Write(request []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Fetch {
		time.Sleep(8 * time.Second)
	}
	return c.Conn.Write(request)
}

func TestLongStateTopicIsReadUnderAQuota(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.stateTopic = k.topic(1, "cleanup.policy", "compact")
		incompressible := make([]byte, 900<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(incompressible) // It cannot fail.
		for range 8 {
			k.produce(&kgo.Record{Topic: k.stateTopic, Key: []byte("others' marks"), Value: incompressible})
		}
		network := k.network
		k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := network(ctx, kind, address)
			return throttledReader{conn}, err
		}
		n := k.node(k.topic(1)).start()
		n.deliver("orders", "a")
		n.expectNeverDown()
	})
}

func TestRecordThatTakesAMinuteOnTheWireIsCommitted(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.slowDown(10 << 10)
		k.patience = 10 * time.Minute
		n := k.node(k.topic(1)).start()
		n.acceptSized("orders", 600<<10, "large")
		n.deliver("orders", "small")
		k.expect(n.options.Topic, "large", "small")
	})
}

// A slowReader takes its time to read, as a thin line does.
type slowReader struct {
	net.Conn
	bytesPerSecond int
}

func (c slowReader) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), c.bytesPerSecond)])
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.bytesPerSecond))
	return n, err
}

func TestRecordThatTakesAMinuteOnTheWireIsRead(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, network := k.topic(1), k.network
		k.network = func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := network(ctx, kind, address)
			return slowReader{conn, 10 << 10}, err
		}
		incompressible := make([]byte, 600<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(incompressible) // It cannot fail.
		k.produce(&kgo.Record{Topic: topic, Value: incompressible})
		if m := k.reading(topic).start().pull(1)[0]; m.Size != int64(len(incompressible)) {
			t.Errorf("the message has %d bytes", m.Size)
		}
	})
}
