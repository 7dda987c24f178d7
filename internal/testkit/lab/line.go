package lab

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/wake"
)

// packet is how much crosses a slow line at a time.
const packet = 8 << 10

// A line is what all connections that a node dials share. The zero value takes no time.
type line struct {
	rate    atomic.Int64
	out, in direction
}

type direction struct {
	mu     sync.Mutex
	freeAt time.Time
}

// Throttle has the connections that the node dials carry so many bytes a second together, each way.
func (n *Node) Throttle(bytesPerSecond int64) { n.line.rate.Store(bytesPerSecond) }

// carry returns when bytes have crossed, after all that came before them.
func (d *direction) carry(power context.Context, bytes int, rate int64) {
	d.mu.Lock()
	if now := time.Now(); d.freeAt.Before(now) {
		d.freeAt = now
	}
	d.freeAt = d.freeAt.Add(time.Duration(bytes) * time.Second / time.Duration(rate))
	wait := time.Until(d.freeAt)
	d.mu.Unlock()
	wake.Sleep(power, wait, nil)
}

type lineConn struct {
	net.Conn
	line  *line
	power context.Context
}

func (c lineConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if rate := c.line.rate.Load(); rate > 0 {
		c.line.in.carry(c.power, n, rate)
	}
	return n, err
}

func (c lineConn) Write(p []byte) (written int, err error) {
	rate := c.line.rate.Load()
	if rate == 0 {
		return c.Conn.Write(p)
	}
	for chunk := range slices.Chunk(p, packet) {
		c.line.out.carry(c.power, len(chunk), rate)
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
