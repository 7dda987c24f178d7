package as4

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
)

// maxCallbacks bounds the signals that wait to be sent in requests of their own.
const maxCallbacks = 4096

// A Runtime is the part of a gateway that outlives a change of its settings.
type Runtime struct {
	engine  *engine.Engine
	buffers *ebms.Buffers
	replays replayGuard

	callbacks chan callback
	pending   atomic.Int32
}

// A callback may wait until ctx ends, and go on calling until calls does.
type callback func(ctx, calls context.Context)

// NewRuntime returns a runtime that holds at most largeParts large parts in memory at once.
func NewRuntime(e *engine.Engine, largeParts int) *Runtime {
	return &Runtime{engine: e, buffers: ebms.NewBuffers(largeParts), callbacks: make(chan callback, maxCallbacks)}
}

// Run sends callbacks until ctx ends, and returns once those under way have ended.
func (r *Runtime) Run(ctx, calls context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case call := <-r.callbacks:
			running.Go(func() {
				defer r.pending.Add(-1)
				call(ctx, calls)
			})
		}
	}
}

// later reports whether there was room for a callback. One that is lost is made up for when its message comes again.
func (r *Runtime) later(call callback) bool {
	if r.pending.Add(1) > maxCallbacks {
		r.pending.Add(-1)
		return false
	}
	r.callbacks <- call
	return true
}

// A Gateway is a node's AS4 under one configuration.
type Gateway struct {
	*Settings
	*Runtime
}

func (g Gateway) now() time.Time { return g.engine.Now() }

func (g Gateway) storage() ebms.Storage {
	return ebms.Storage{Spool: g.engine.Spool, MaxPayload: g.MaxPayload, Buffers: g.buffers}
}

// packer returns what prepares messages for a partner.
func (g Gateway) packer(p *Partner) packer { return packer{g.Settings, p, g.storage(), g.now} }
