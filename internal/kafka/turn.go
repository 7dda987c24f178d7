package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/host"
)

// linkTurnLength is how long a busy link keeps its connections while another waits for descriptors.
const linkTurnLength = time.Second

// errTurnOver ends a reader's work because another link waits for descriptors.
var errTurnOver = errors.New("it is another link's turn")

// inTurn calls work once the node has descriptors for all of its connections.
func inTurn(ctx context.Context, connections int, work func(context.Context, *host.Turn) error) error {
	turn, err := host.From(ctx).AwaitTurn(ctx, connections)
	if err != nil {
		return err
	}
	defer turn.End()
	return work(ctx, turn)
}

// inTurns is inTurn for work that is never done. It waits for a further turn after each errTurnOver.
func inTurns(ctx context.Context, connections func() int, work func(context.Context, *host.Turn) error) error {
	for {
		if err := inTurn(ctx, connections(), work); !errors.Is(err, errTurnOver) {
			return err
		}
	}
}

func (l *Link) sendInTurn(ctx context.Context) error {
	return inTurn(ctx, l.cluster.connectionsPerLink(), l.send)
}

// connectionsPerLink allows for a producer, which has two connections to each broker, and for the
// reader of the mark, which has two in all. Each has one more, to the broker that it first asked.
// A source needs as many: its reader is like the producer, and the one for deferred records like that of the mark.
func (c *Cluster) connectionsPerLink() int {
	return 2*c.brokerCount() + 4
}

// connectionsPerPeer allows for a link, and for a reader with two connections to each broker.
func (c *Cluster) connectionsPerPeer() int { return c.connectionsPerLink() + 2*c.brokerCount() }

func (c *Cluster) brokerCount() int { return max(len(c.Brokers), int(c.brokersSeen.Load())) }
