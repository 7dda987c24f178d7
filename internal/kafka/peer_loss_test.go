package kafka

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit/unread"
)

// withLossyPair runs test on two peers that have met, and whose broker can lose what they have not read.
func withLossyPair(t *testing.T, test func(t *testing.T, k *testCluster, tails *unread.Tails, edge, hub *node)) {
	t.Helper()
	withFake(t, func(t *testing.T, k *testCluster) {
		tails := unread.Watch(k.fake)
		edge, hub := k.pair()
		edge.start().cross(hub.start(), "m1")
		time.Sleep(time.Second)
		test(t, k, tails, edge, hub)
	})
}

func loseUnread(t *testing.T, tails *unread.Tails, topic string) {
	t.Helper()
	time.Sleep(time.Second)
	if !tails.Lose(topic) {
		t.Fatal("there was nothing to lose")
	}
}

func TestMessageThatKafkaLostUnreadComesBeforeItsFollower(t *testing.T) {
	withLossyPair(t, func(t *testing.T, _ *testCluster, tails *unread.Tails, edge, hub *node) {
		hub.stop()
		edge.forward("m2")
		loseUnread(t, tails, edge.peer.Send)
		edge.forward("m3")
		hub.start().expectInbox("m2", "m3")
		edge.await("m2", hop.Delivered)
		hub.awaitLog("Kafka has lost")
	})
}

func TestMessageThatKafkaLostUnreadComesWithoutAFollower(t *testing.T) {
	for name, restarts := range map[string]bool{"the sender runs on": false, "the sender restarts": true} {
		t.Run(name, func(t *testing.T) {
			withLossyPair(t, func(t *testing.T, _ *testCluster, tails *unread.Tails, edge, hub *node) {
				hub.stop()
				edge.forward("m2")
				loseUnread(t, tails, edge.peer.Send)
				if restarts {
					edge.start()
				}
				hub.start().expectInbox("m2")
				edge.await("m2", hop.Delivered)
			})
		})
	}
}

func TestOutcomeThatKafkaLostUnreadComesAgain(t *testing.T) {
	for name, withMark := range map[string]bool{"alone": false, "with the mark that counts it": true} {
		t.Run(name, func(t *testing.T) {
			withLossyPair(t, func(t *testing.T, k *testCluster, tails *unread.Tails, edge, hub *node) {
				edge.forward("m2")
				edge.stop()
				before := k.committed(k.stateTopic)
				hub.expectInbox("m2")
				loseUnread(t, tails, hub.peer.Send)
				if withMark {
					hub.stop()
					for _, r := range before {
						k.produce(&kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value})
					}
					hub.start()
				}
				edge.start().await("m2", hop.Delivered)
				edge.cross(hub, "m3")
			})
		})
	}
}

func TestPeersMeetAgainWhenKafkaLosesAGreeting(t *testing.T) {
	withLossyPair(t, func(t *testing.T, _ *testCluster, tails *unread.Tails, edge, hub *node) {
		edge.stop()
		must(t, hub.engine.Pause(t.Context(), "operator", hub.linkName(engine.PeerLink)))
		hub.resume(engine.PeerLink, &link.Position{Edge: link.Latest})
		loseUnread(t, tails, hub.peer.Send)
		edge.start().cross(hub, "m2")
	})
}

func TestIdlePeersNeverStartOver(t *testing.T) {
	withLossyPair(t, func(t *testing.T, _ *testCluster, _ *unread.Tails, edge, hub *node) {
		time.Sleep(2 * time.Minute)
		edge.start()
		time.Sleep(2 * time.Minute)
		edge.cross(hub, "m2")
		if strings.Contains(edge.log.String()+hub.log.String(), "starts over") {
			t.Error("a channel started over")
		}
	})
}

func TestOutcomeThatKafkaLostWhileANewGreetingLaggedComesAgain(t *testing.T) {
	withLossyPair(t, func(t *testing.T, k *testCluster, tails *unread.Tails, edge, hub *node) {
		// An open transaction keeps the hub from reading the partition of greetings, but not that of this group.
		endLag := k.begin(&kgo.Record{Topic: edge.peer.Send, Partition: newsPartition})
		must(t, edge.engine.Pause(t.Context(), "operator", edge.linkName(engine.PeerLink)))
		edge.resume(engine.PeerLink, &link.Position{Edge: link.Latest})
		edge.forward("m2")
		edge.stop()
		hub.expectInbox("m2")
		time.Sleep(time.Second)
		tails.Lose(hub.peer.Send)
		endLag(kgo.TryAbort)
		edge.start().await("m2", hop.Delivered)
	})
}
