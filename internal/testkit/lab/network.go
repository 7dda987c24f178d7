package lab

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/relay/relay/internal/testkit"
)

// A network joins machines in memory. All of its waits are on channels, as testing/synctest needs.
type network struct {
	mu        sync.Mutex
	listeners map[string]*listener
}

// A machine is one run of a host on the network.
type machine struct {
	network *network
	// power ends when the machine is switched off, which breaks its connections.
	power context.Context
	// line is nil for the test's own machine.
	line *line

	mu    sync.Mutex
	dials int
}

func (m *machine) listen(_, address string) (net.Listener, error) {
	m.network.mu.Lock()
	defer m.network.mu.Unlock()
	if old := m.network.listeners[address]; old != nil && !old.Closed() {
		return nil, syscall.EADDRINUSE
	}
	l := &listener{testkit.NewListener(address), m}
	m.network.listeners[address] = l
	return l, nil
}

func (m *machine) dial(ctx context.Context, _, address string) (net.Conn, error) {
	m.mu.Lock()
	m.dials++
	m.mu.Unlock()
	m.network.mu.Lock()
	l := m.network.listeners[address]
	m.network.mu.Unlock()
	if l == nil || m.power.Err() != nil || l.machine.power.Err() != nil {
		return nil, fmt.Errorf("dial %s: %w", address, syscall.ECONNREFUSED)
	}
	near, far, cut := testkit.Pipe(func() bool { return m.power.Err() == nil && l.machine.power.Err() == nil })
	context.AfterFunc(m.power, cut)
	context.AfterFunc(l.machine.power, cut)
	if err := l.Offer(ctx, far); err != nil {
		cut()
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	if m.line != nil {
		return lineConn{near, m.line, m.power}, nil
	}
	return near, nil
}

type listener struct {
	*testkit.Listener
	machine *machine
}
