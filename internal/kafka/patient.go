package kafka

import (
	"net"
	"sync"
	"time"
)

// A patientConn counts a read's time from the last bytes that came. The client allows a fixed time for
// a whole answer, in which a slow line would never bring a large record.
type patientConn struct {
	net.Conn

	mu sync.Mutex
	// allowed is zero unless a deadline is set that had not yet passed.
	allowed time.Duration
}

func (c *patientConn) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allowed = max(time.Until(deadline), 0)
	return c.Conn.SetReadDeadline(deadline)
}

func (c *patientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > 0 && c.allowed > 0 {
		_ = c.Conn.SetReadDeadline(time.Now().Add(c.allowed)) // The next read reports a broken connection.
	}
	return n, err
}
