package testkit

import (
	"context"
	"net"
	"syscall"
)

// A Listener is a net.Listener in memory. All of its waits are on channels, as testing/synctest needs.
type Listener struct {
	address  memoryAddress
	arrivals chan net.Conn
	open     context.Context
	shut     context.CancelFunc
}

// NewListener returns an open listener. Its address is only a name.
func NewListener(address string) *Listener {
	l := &Listener{address: memoryAddress(address), arrivals: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.Background())
	return l
}

// Offer waits until the server's end of a connection is accepted.
func (l *Listener) Offer(ctx context.Context, conn net.Conn) error {
	select {
	case l.arrivals <- conn:
		return nil
	case <-l.open.Done():
		return syscall.ECONNREFUSED
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Dial connects to the listener, whatever address it is given.
func (l *Listener) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far, cut := Pipe(func() bool { return true })
	if err := l.Offer(ctx, far); err != nil {
		cut()
		return nil, err
	}
	return near, nil
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Listener) Close() error {
	l.shut()
	return nil
}

// Closed reports whether Close has been called.
func (l *Listener) Closed() bool { return l.open.Err() != nil }

// Addr implements net.Listener.
func (l *Listener) Addr() net.Addr { return l.address }

type memoryAddress string

func (memoryAddress) Network() string  { return "memory" }
func (a memoryAddress) String() string { return string(a) }
