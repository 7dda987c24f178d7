package api

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// A head is a request's line and headers, with the TLS handshake before a connection's first. Until it is whole
// nobody knows the caller, so it counts against no party, and once parsed it can take ten times its size.
const (
	// usualHead is how much of each head does not count.
	usualHead = 2 << 10
	// maxUnfinishedHeads bounds the rest of all of a listener's.
	maxUnfinishedHeads = 2 << 20
)

// BoundHeads returns the listener that a server is to serve. When its unfinished heads are too large together, it
// closes the connection whose head began first. So those who stall make way for those who do not.
func BoundHeads(server *http.Server, socket net.Listener) net.Listener {
	earlier := server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if earlier != nil {
			earlier(conn, state)
		}
		if c, ok := belowTLS(conn).(*headConn); ok {
			c.expectHead(state == http.StateNew || state == http.StateIdle)
		}
	}
	return &headListener{Listener: socket}
}

type headListener struct {
	net.Listener

	mu sync.Mutex
	// large holds the connections whose heads count, the oldest first, and size is what they count together.
	large []*headConn
	size  int64
}

func (l *headListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &headConn{Conn: conn, listener: l}, nil
}

// count sets what a connection's head counts, and returns the connections that must be closed.
func (l *headListener) count(c *headConn, size int64) (ousted []*headConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.counted == 0 {
		l.large = append(l.large, c)
	}
	l.size += size - c.counted
	c.counted = size
	if size == 0 {
		l.large = slices.DeleteFunc(l.large, func(other *headConn) bool { return other == c })
	}
	for l.size > maxUnfinishedHeads {
		oldest := l.large[0]
		l.large = slices.Delete(l.large, 0, 1)
		l.size -= oldest.counted
		oldest.counted = 0
		ousted = append(ousted, oldest)
	}
	return ousted
}

type headConn struct {
	net.Conn
	listener *headListener
	inHead   atomic.Bool
	// read is how many bytes have come since the head began.
	read atomic.Int64
	// counted is its part of the listener's size, and under that lock.
	counted int64
}

func (c *headConn) expectHead(expected bool) {
	c.inHead.Store(expected)
	if c.read.Swap(0) > usualHead {
		c.listener.count(c, 0)
	}
}

// Read counts what came before, since only a further read shows that it was not the whole head and a body.
func (c *headConn) Read(p []byte) (int, error) {
	if !c.inHead.Load() {
		return c.Conn.Read(p)
	}
	if beyond := c.read.Load() - usualHead; beyond > 0 {
		for _, ousted := range c.listener.count(c, beyond) {
			_ = ousted.Close()
		}
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

// CloseWrite lets net/http end a connection so that the client can still read the answer.
func (c *headConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}
