package host

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// ErrNoDescriptor is the error of a dial that has waited in vain for a descriptor.
var ErrNoDescriptor = errors.New("the node has no file descriptor to spare for another connection")

const (
	// descriptorWait bounds a dial whose context never ends, as that of net/http does not.
	descriptorWait = time.Minute
	// Until it is connected, a dial can use one socket for IPv4 and one for IPv6, and so can its look-up.
	socketsPerDial = 2
)

func (h Host) dialFrom(p *pool, holderOf func(address string) any) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		holder := holderOf(address)
		if err := takeForDial(ctx, p, holder); err != nil {
			return nil, err
		}
		conn, err := h.unrationedDial(ctx, network, address)
		p.give(holder)
		if err != nil {
			p.give(holder)
			return nil, err
		}
		return lend(conn, p, holder), nil
	}
}

func takeForDial(ctx context.Context, p *pool, holder any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, descriptorWait, ErrNoDescriptor)
	defer cancel()
	return p.take(ctx, holder, socketsPerDial)
}

// ForParty returns the host as the links of a party's subscriptions are to use it. A party may have many, and
// they have one share: of the connections for calls, and of the turns.
func (h Host) ForParty(party string) Host {
	h.party = party
	return h
}

// ForCaller returns the host as one webhook or AS4 link is to use it. Each result has a share of its own.
// When others need the descriptors, closeIdle is called, and should close the connections that are not in use.
func (h Host) ForCaller(closeIdle func()) Host {
	if h.descriptors == nil {
		return h
	}
	calls, resolve := h.descriptors.calls, h.Resolve
	holder := partyHolder{h.party, &caller{closeIdle}}
	h.Dial = h.dialFrom(calls, func(string) any { return holder })
	h.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
		if err := takeForDial(ctx, calls, holder); err != nil {
			return nil, err
		}
		defer calls.give(holder)
		defer calls.give(holder)
		return resolve(ctx, name)
	}
	return h
}

// CallersCrowded reports whether a caller should close its connection after a call, because others wait for one.
func (h Host) CallersCrowded() bool {
	return h.descriptors != nil && h.descriptors.calls.crowds(h.party)
}

// A lentConn gives its descriptor back when it is closed.
type lentConn struct {
	net.Conn
	giveBack func()
}

func lend(conn net.Conn, p *pool, holder any) net.Conn {
	return &lentConn{conn, sync.OnceFunc(func() { p.give(holder) })}
}

func (c *lentConn) Close() error {
	defer c.giveBack()
	return c.Conn.Close()
}

// CloseWrite lets net/http end a connection so that the client can still read the answer to a request that was not read.
func (c *lentConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}

// Callers are those whom a listener serves.
type Callers int

// Each has a pool of its own.
const (
	Partners Callers = iota
	Peers
	Operators
)

// A Listener accepts no more connections than its pool has room for. The others wait with the kernel.
type Listener struct {
	net.Listener
	pool     *pool
	makeRoom func()
	open     context.Context
	shut     context.CancelFunc
}

// Admit rations a listener of a host that came from Ration. While a new connection waits for room, makeRoom is called
// again and again, and should close one that is not in use.
func (h Host) Admit(socket net.Listener, callers Callers, makeRoom func()) *Listener {
	l := &Listener{Listener: socket, pool: h.descriptors.listeners[callers], makeRoom: makeRoom}
	l.open, l.shut = context.WithCancel(context.Background())
	return l
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for room := l.pool.tryTake(l); !room; room = l.awaitRoom() {
		if l.open.Err() != nil {
			return nil, errors.Join(net.ErrClosed, conn.Close())
		}
		l.makeRoom()
	}
	return lend(conn, l.pool, l), nil
}

func (l *Listener) awaitRoom() bool {
	ctx, cancel := context.WithTimeout(l.open, patience)
	defer cancel()
	return l.pool.take(ctx, l, 1) == nil
}

// Connections is how many connections these callers can have.
func (h Host) Connections(callers Callers) int { return h.descriptors.listeners[callers].size }

// Crowded reports whether a new connection is waiting for room.
func (l *Listener) Crowded() bool { return l.pool.crowds("") }

// Close implements net.Listener.
func (l *Listener) Close() error {
	l.shut()
	return l.Listener.Close()
}
