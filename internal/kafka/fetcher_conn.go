package kafka

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A gatedConn keeps a fetch's answer on the line until its fetcher has room for it. The client takes
// the memory as soon as it has read the answer's size, and has no way to wait before that.
type gatedConn struct {
	net.Conn
	fetcher *fetcher
	// ctx ends when the client gives the connection up.
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// fetching says that the next bytes begin a fetch's answer.
	fetching bool
	// version is that of the last fetch, and so of its answer.
	version int16
	answer  *answer
	// allowed is the time that the client gave the read under way, and giveUp ends that read's wait for room.
	allowed time.Duration
	giveUp  context.CancelFunc
}

func (f *fetcher) gated(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c := &gatedConn{Conn: conn, fetcher: f, giveUp: func() {}}
		c.ctx, c.cancel = context.WithCancel(f.ctx)
		return c, nil
	}
}

// Write is given one whole request: its size, its key, its version, and the rest. Fetches have a connection to
// themselves, and the client sends the next only when it has handed over or dropped all of the last answer.
func (c *gatedConn) Write(request []byte) (int, error) {
	c.mu.Lock()
	last := c.answer
	c.answer = nil
	c.fetching = len(request) > 8 && kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Fetch
	if c.fetching {
		c.version = int16(binary.BigEndian.Uint16(request[6:]))
	}
	fetching := c.fetching
	c.mu.Unlock()
	c.fetcher.end(last)
	if fetching {
		c.fetcher.noteAsked(request)
	}
	return c.Conn.Write(request)
}

func (c *gatedConn) Read(p []byte) (int, error) {
	c.mu.Lock()
	begins, a, version := c.fetching, c.answer, c.version
	c.fetching = false
	c.mu.Unlock()
	if begins {
		return c.readSize(p)
	}
	if a == nil || a.unread.Load() == 0 {
		return c.Conn.Read(p)
	}
	// The client asks for all of an answer at once. It is measured here, since no hook of the client's shows an uncompressed batch.
	p = p[:min(int64(len(p)), a.unread.Load())]
	n, err := io.ReadFull(c.Conn, p)
	if err == nil {
		a.measure(p, version)
	}
	a.active.Store(true)
	a.unread.Add(-int64(n))
	return n, err
}

// readSize returns the answer's first four bytes once there is room for the rest.
func (c *gatedConn) readSize(p []byte) (int, error) {
	const sizeBytes = 4
	if len(p) < sizeBytes {
		return 0, io.ErrShortBuffer
	}
	waiting, giveUp := context.WithCancel(c.ctx)
	defer giveUp()
	c.mu.Lock()
	c.giveUp = giveUp
	c.mu.Unlock()
	if _, err := io.ReadFull(c.Conn, p[:sizeBytes]); err != nil {
		return 0, err
	}
	a, err := c.fetcher.admit(waiting, int64(binary.BigEndian.Uint32(p)))
	if err != nil {
		return 0, os.ErrDeadlineExceeded
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiting.Err() != nil {
		c.fetcher.end(a)
		return 0, os.ErrDeadlineExceeded
	}
	c.answer = a
	if c.allowed > 0 {
		// The wait was not the broker's fault.
		err = c.Conn.SetReadDeadline(time.Now().Add(c.allowed))
	}
	return sizeBytes, err
}

// SetReadDeadline with a time that has come is how the client interrupts a read.
func (c *gatedConn) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allowed = max(time.Until(deadline), 0)
	if c.allowed == 0 {
		c.giveUp()
	}
	return c.Conn.SetReadDeadline(deadline)
}

func (c *gatedConn) Close() error {
	c.cancel()
	c.mu.Lock()
	last := c.answer
	c.mu.Unlock()
	// An answer that was read whole may still be in the client, and ends once it is idle.
	if last != nil && last.unread.Load() > 0 {
		c.fetcher.end(last)
	}
	return c.Conn.Close()
}
