package sim

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/wake"
	"github.com/relay/relay/relay"
)

// A life is one run of a node. A goroutine cannot be killed, so a power cut takes the node's network
// away and copies its disk. The node then closes unheard, on files that nobody will read.
type life struct {
	machine *machine
	disk    *disk
	node    atomic.Pointer[relay.Node]
	// recovers says that the machine has run before, and troubled that the disk has failed this life.
	recovers bool
	troubled atomic.Bool

	power     context.Context
	switchOff context.CancelFunc

	// over is closed once cause and remains are set.
	ending  sync.Once
	over    chan struct{}
	cause   *fault
	remains *vfs.MemFS
	// frozen is set by a pause. The node's network then stands still until waking is closed, and its log for good.
	frozen atomic.Bool
	waking chan struct{}
}

func newLife(m *machine, files *vfs.MemFS) *life {
	l := &life{machine: m, over: make(chan struct{}), waking: make(chan struct{})}
	l.disk = &disk{MemFS: files, life: l}
	l.power, l.switchOff = context.WithCancel(context.Background())
	return l
}

func (l *life) open() (*relay.Node, error) {
	m, network := l.machine, &l.machine.world.network
	node, err := relay.Open(host.With(context.Background(), host.Host{
		Disk:   l.disk,
		Dial:   func(ctx context.Context, _, address string) (net.Conn, error) { return network.dial(ctx, l, address) },
		Listen: func(_, address string) (net.Listener, error) { return network.listen(l, address, httpProtocol{}), nil },
		Now:    func() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) },
	}), m.config)
	if err != nil {
		return nil, err
	}
	l.node.Store(node)
	_, err = node.Listen()
	return node, err
}

// end reports whether f is what ended the life. Nothing that the node does once its disk is copied can be heard.
func (l *life) end(f *fault) (first bool) {
	l.ending.Do(func() {
		first, l.cause = true, f
		switch f.kind {
		case stopped:
		case paused:
			l.frozen.Store(true)
			l.remains = l.disk.snapshot(oneOf(f.random, 0, 100), f.random)
		default:
			l.switchOff()
			l.remains = l.disk.snapshot(oneOf(f.random, 0, 50, 100), f.random)
		}
		close(l.over)
	})
	return first
}

func (l *life) ended() bool { return wake.Fired(l.over) }

func (l *life) close() {
	if node := l.node.Load(); node != nil {
		if err := node.Close(); err != nil && !l.troubled.Load() {
			l.machine.world.problem("closing %s: %w", l.machine.name(), err)
		}
	}
}

func (l *life) bury() {
	l.switchOff()
	l.close()
}

// The methods below take nil for someone who is not a node.

func (l *life) replaced() bool { return l != nil && l.frozen.Load() }

func (l *life) awaitWaking(ctx context.Context) {
	if l.replaced() {
		select {
		case <-l.waking:
		case <-ctx.Done():
		}
	}
}

// online reports whether the node can send and receive. It waits for one that is paused.
func (l *life) online(ctx context.Context) bool {
	l.awaitWaking(ctx)
	return ctx.Err() == nil && (l == nil || l.power.Err() == nil && l.machine.cutOff.Load() == 0)
}
