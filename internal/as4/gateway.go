package as4

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// A Runtime is the part of a gateway that outlives a change of its settings.
type Runtime struct {
	engine  *engine.Engine
	turns   partTurns
	replays replayGuard
	*callbacks
	// latest are the settings in force, for work that outlasts those under which it began.
	latest atomic.Pointer[Settings]
	// pushing keeps the calls of each partner's routes to its concurrency.
	pushing partnerSlots
}

// NewRuntime returns the runtime of a node's gateway.
func NewRuntime(e *engine.Engine) *Runtime {
	return &Runtime{
		engine: e, callbacks: newCallbacks(), replays: replayGuard{limit: maxRemembered},
		turns: partTurns{all: memory.NewShares(partsAtOnce)},
	}
}

// A Gateway is a node's AS4 under one configuration.
type Gateway struct {
	*Settings
	*Runtime
}

func (g Gateway) now() time.Time { return g.engine.Now() }

// TakeEffect has the receipts that wait go by the gateway's settings.
func (g Gateway) TakeEffect() { g.latest.Store(g.Settings) }

// storage keeps parts within a partner's shares of the node. It asks for the name each time, since a request
// has none until it has proved it.
func (g Gateway) storage(partner func() string) ebms.Storage {
	return ebms.Storage{
		MaxPayload: g.MaxPayload,
		Spool: func(ctx context.Context, r io.Reader, size int64) (link.Payload, func(), error) {
			return g.engine.SpoolPart(ctx, partner(), r, size)
		},
		Turn: func(ctx context.Context, size int64) (func(), error) {
			return g.turns.take(ctx, partner(), size, g.LargeParts)
		},
	}
}

func (g Gateway) storageOf(p *Partner) ebms.Storage {
	return g.storage(func() string { return p.Name })
}

// packer returns what prepares messages for a partner.
func (g Gateway) packer(p *Partner) packer {
	return packer{g.Settings, p, g.storageOf(p), g.now, g.engine.Memory().Transfers, g.engine.SpoolPart, g.engine.KeepStandIn}
}
