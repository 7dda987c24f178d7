package kafka

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/kafkatest"
)

// pair returns two nodes, not yet started, that are each other's peer. What the edge accepts for
// the inbox goes to the hub's, and what the hub accepts for anyone else goes to the edge.
func (k *testCluster) pair() (edge, hub *node) {
	edge, hub = k.node(""), k.node("")
	inward, outward := kafkatest.Name("inward"), kafkatest.Name("outward")
	edge.peer = &PeerOptions{Name: hub.name, Send: inward, Receive: outward, Partitions: 4}
	hub.peer = &PeerOptions{Name: edge.name, Send: outward, Receive: inward, Partitions: 4}
	edge.mailbox = partner
	return edge, hub
}

const partner = "partner"

func (n *node) wipe() *node {
	n.stop()
	n.disk = vfs.NewCrashableMem()
	return n
}

// cross sends messages to the inbox of far, which must get just those, and waits for their outcomes.
func (n *node) cross(far *node, ids ...string) {
	n.t.Helper()
	n.accept(far.mailbox, ids...)
	far.expectInbox(ids...)
	n.await(ids[len(ids)-1], hop.Delivered)
}

// forward sends messages to the inbox, and waits until Kafka has them.
func (n *node) forward(ids ...string) {
	n.t.Helper()
	n.accept(inbox, ids...)
	last := ids[len(ids)-1]
	n.kafka.eventually(fmt.Sprintf("message %s to be forwarded", last), func() bool { return n.status(last).State == hop.Forwarded })
}
