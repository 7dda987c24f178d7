package as4

import (
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
)

// A Runtime is the part of a gateway that outlives a change of its settings.
type Runtime struct {
	engine  *engine.Engine
	buffers *ebms.Buffers
	replays replayGuard
	*callbacks
}

// NewRuntime returns a runtime that holds at most largeParts large parts in memory at once.
func NewRuntime(e *engine.Engine, largeParts int) *Runtime {
	return &Runtime{engine: e, buffers: ebms.NewBuffers(largeParts), callbacks: newCallbacks()}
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
