package relay

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

type linkKey struct {
	kind engine.Kind
	name string
}

// A transport is the working part of a link or source. It outlives a reload that leaves its settings alone.
type transport struct {
	// fingerprint covers every setting that the transport was made from.
	fingerprint settings.Fingerprint
	// admit, if set, is its route's engine.Route.Admit.
	admit func(*hop.Envelope) error
	// attach, if set, is called once the engine knows the link, and before any message comes for it.
	attach func(*engine.Engine) error
	// join is attach for a transport that works at both halves of a node.
	join func(ctx context.Context, front, home *engine.Engine) error
	// atFront has run given the front.
	atFront bool
	// run returns once ctx has ended and its calls under way are settled. Those may go on until calls
	// ends. Both contexts carry the node's host.
	run func(ctx, calls context.Context, e *engine.Engine)
	// server is set by the attach of a peer that is reached over HTTP.
	server *channel.Server
	// as4 is set by the attach of the transport that all of AS4 shares.
	as4 *as4.Runtime
	// member is set by the join of the transport that makes the node a cluster's member.
	member *cluster.Member

	running atomic.Pointer[running]
}

type running struct {
	// work counts the transport's run, and the peer's requests.
	work         gate
	stop, cutOff context.CancelFunc
	// retired ends the peer's requests when a reload replaces the transport.
	retired context.Context
	retire  context.CancelFunc
}

// addTransport has the node run t. madeFrom lists the settings that it depends on.
func (p *plan) addTransport(kind engine.Kind, name string, t *transport, madeFrom ...any) {
	t.fingerprint = settings.FingerprintOf(madeFrom)
	p.transports[linkKey{kind, name}] = t
}

// inherit keeps the previous plan's transports where nothing has changed, and returns the others.
func (p *plan) inherit(previous map[linkKey]*transport) (fresh map[linkKey]*transport) {
	fresh = map[linkKey]*transport{}
	for key, t := range p.transports {
		if old := previous[key]; old != nil && old.fingerprint == t.fingerprint {
			p.transports[key] = old
		} else {
			fresh[key] = t
		}
	}
	for i, route := range p.engine.Routes {
		if t := p.transports[linkKey{route.Kind, route.Name}]; t != nil {
			p.engine.Routes[i].Admit = t.admit
		}
	}
	return fresh
}

// stopReplaced returns what keeps the transports that p does not inherit from beginning anything more.
// They would otherwise take what is meant for their successors to the old addresses.
func (p *plan) stopReplaced(old *plan) func() {
	return func() {
		for key, t := range old.transports {
			if r := t.running.Load(); r != nil && p.transports[key] != t {
				r.stop()
			}
		}
	}
}

func (n *Node) attach(transports map[linkKey]*transport) (err error) {
	for _, t := range transports {
		if t.attach != nil {
			err = t.attach(n.home.engine)
		} else if t.join != nil {
			err = t.join(n.grace, n.front.engine, n.home.engine)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) start(t *transport) {
	if !n.links.enter() {
		return
	}
	r := &running{}
	ctx, stop := context.WithCancel(n.linksLife)
	calls, cutOff := context.WithCancel(n.grace)
	r.stop, r.cutOff = stop, cutOff
	r.retired, r.retire = context.WithCancel(context.Background())
	r.work.enter()
	t.running.Store(r)
	go func() {
		defer n.links.leave()
		defer r.work.leave()
		if t.atFront {
			t.run(ctx, calls, n.front.engine)
		} else {
			t.run(ctx, calls, n.home.engine)
		}
	}()
}

// retire stops a transport for good, and gives its calls under way some patience.
func (t *transport) retire(patience time.Duration) {
	r := t.running.Load()
	if r == nil {
		return
	}
	r.stop()
	r.retire()
	defer r.cutOff()
	defer time.AfterFunc(patience, r.cutOff).Stop()
	<-r.work.shut()
}

// Serve lets a peer's request in only while the transport runs, so that no two serve one channel.
func (t *transport) Serve(w http.ResponseWriter, request *http.Request, op channel.Operation) error {
	r := t.running.Load()
	if r == nil || !r.work.enter() {
		return hop.Errorf(hop.Unavailable, "the peer's settings are being changed")
	}
	defer r.work.leave()
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	defer context.AfterFunc(r.retired, cancel)()
	return t.server.Serve(w, request.WithContext(ctx), op)
}
