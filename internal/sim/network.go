package sim

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/wake"
)

// refusalTime is how long a dial takes to fail, which keeps retries from costing much.
const refusalTime = 400 * time.Millisecond

// A network joins nodes, partners and the broker. All its waits are on channels, as synctest needs.
type network struct {
	world *world
	// listeners has the latest *listener at each address.
	listeners sync.Map
}

// A listener belongs to a life of a node, or to nobody if it is outside the nodes.
type listener struct {
	*testkit.Listener
	owner    *life
	protocol protocol
}

func (n *network) listen(owner *life, at string, speaks protocol) *listener {
	l := &listener{testkit.NewListener(at), owner, speaks}
	n.listeners.Store(at, l)
	return l
}

func (n *network) listener(at string) *listener {
	found, _ := n.listeners.Load(at)
	l, _ := found.(*listener)
	return l
}

// dial connects through a wire. from is nil for a partner.
func (n *network) dial(ctx context.Context, from *life, at string) (net.Conn, error) {
	if l := n.listener(at); l != nil && from.online(ctx) && l.owner.online(ctx) {
		if far, err := l.connect(ctx); err == nil {
			return newWire(n.world, from, l, far), nil
		}
	}
	wake.Sleep(ctx, refusalTime, nil)
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("%s: %w", at, syscall.ECONNREFUSED)}
}

// connect returns a connection on which nothing can go wrong.
func (l *listener) connect(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	if err := l.Offer(ctx, far); err != nil {
		return nil, err
	}
	return near, nil
}
