package kafka

import (
	"context"
	"time"

	"github.com/relay/relay/internal/host"
)

// linkTurnLength is how long a busy link keeps its connections while another waits for descriptors.
const linkTurnLength = time.Second

// sendInTurn is send, once the node has descriptors for all of the link's connections.
func (l *Link) sendInTurn(ctx context.Context) error {
	turn, err := host.From(ctx).AwaitTurn(ctx, l.cluster.connectionsPerLink())
	if err != nil {
		return err
	}
	defer turn.End()
	return l.send(ctx, turn)
}

// connectionsPerLink allows for a producer, which has two connections to each broker, and for the
// reader of the mark, which has two in all. Each has one more, to the broker that it first asked.
func (c *Cluster) connectionsPerLink() int {
	return 2*max(len(c.Brokers), int(c.brokersSeen.Load())) + 4
}
