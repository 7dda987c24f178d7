// Package faulty puts a bad network between real processes on loopback: a Line
// fails at the level of TCP, and a Proxy at that of HTTP.
package faulty

import (
	"io"
	"math"
	"net"
	"sync"

	"github.com/relay/relay/internal/testkit"
)

// A Line is a listener whose connections can be held up, deafened and cut.
// It is safe for concurrent use.
type Line struct {
	net.Listener

	mu      sync.Mutex
	changed sync.Cond
	open    map[*connection]bool
	// carried counts the bytes of both directions. None pass once it reaches limit.
	carried, limit int64
	swallowed      int64
	deaf, cut      bool
}

func listen() (*Line, error) {
	address, err := testkit.ReserveAddress()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	l := &Line{Listener: listener, open: map[*connection]bool{}, limit: math.MaxInt64}
	l.changed.L = &l.mu
	return l, nil
}

// Forward returns a line that joins each caller to the TCP address target, until Close.
func Forward(target string) (*Line, error) {
	l, err := listen()
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			caller, err := l.Accept()
			if err != nil {
				return
			}
			go join(caller, target)
		}
	}()
	return l, nil
}

func join(caller net.Conn, target string) {
	defer caller.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, caller)
	}()
	_, _ = io.Copy(caller, server)
}

// Accept returns the next caller. Those that come while the line is cut are hung up on.
func (l *Line) Accept() (net.Conn, error) {
	for {
		inner, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := (&connection{Conn: inner, line: l}); l.admit(c) {
			return c, nil
		}
		inner.Close()
	}
}

func (l *Line) admit(c *connection) bool {
	defer l.change()()
	if !l.cut {
		l.open[c] = true
	}
	return !l.cut
}

// Close cuts the line for good.
func (l *Line) Close() error {
	l.Cut()
	return l.Listener.Close()
}

// HoldAfter lets about so many more bytes pass, and holds up the rest until Mend.
func (l *Line) HoldAfter(bytes int64) {
	defer l.change()()
	l.limit = l.carried + bytes
}

// Held reports whether the bytes of HoldAfter have passed.
func (l *Line) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.carried >= l.limit
}

// Deafen lets requests pass and swallows their answers. That leaves a hole in a stream, so follow it with Cut.
func (l *Line) Deafen() {
	defer l.change()()
	l.deaf, l.swallowed = true, 0
}

// Swallowed returns how many bytes were lost since Deafen.
func (l *Line) Swallowed() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.swallowed
}

// Cut breaks every connection, takes no new one until Mend, and returns how many it broke.
func (l *Line) Cut() int {
	defer l.change()()
	l.cut = true
	broken := len(l.open)
	for c := range l.open {
		c.Conn.Close()
	}
	clear(l.open)
	return broken
}

// Mend ends every fault.
func (l *Line) Mend() {
	defer l.change()()
	l.limit, l.deaf, l.cut = math.MaxInt64, false, false
}

// change locks the line. Its result unlocks it, and wakes the connections that are held up.
func (l *Line) change() (done func()) {
	l.mu.Lock()
	return func() {
		l.mu.Unlock()
		l.changed.Broadcast()
	}
}

// pass waits until c may carry so many bytes, and reports false if they are to be lost.
func (l *Line) pass(c *connection, bytes int, answer bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.carried >= l.limit && l.open[c] {
		l.changed.Wait()
	}
	if answer && l.deaf {
		l.swallowed += int64(bytes)
		return false
	}
	l.carried += int64(bytes)
	return true
}

type connection struct {
	net.Conn
	line *Line
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.line.pass(c, n, false)
	}
	return n, err
}

func (c *connection) Write(p []byte) (int, error) {
	if !c.line.pass(c, len(p), true) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *connection) Close() error {
	defer c.line.change()()
	delete(c.line.open, c)
	return c.Conn.Close()
}
