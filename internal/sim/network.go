package sim

import (
	"context"
	"net"
	"sync"
	"syscall"
	"time"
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
	owner    *life
	address  address
	protocol protocol
	arrivals chan net.Conn
	open     context.Context
	shut     context.CancelFunc
}

type address string

// Network implements net.Addr.
func (address) Network() string  { return "simulated" }
func (a address) String() string { return string(a) }

func (n *network) listen(owner *life, at string, speaks protocol) *listener {
	l := &listener{owner: owner, address: address(at), protocol: speaks, arrivals: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.Background())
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
	sleep(ctx, refusalTime)
	return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: address(at), Err: syscall.ECONNREFUSED}
}

// connect returns a connection on which nothing can go wrong.
func (l *listener) connect(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.arrivals <- far:
		return near, nil
	case <-l.open.Done():
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *listener) Close() error {
	l.shut()
	return nil
}

// Addr implements net.Listener.
func (l *listener) Addr() net.Addr { return l.address }
