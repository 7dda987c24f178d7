// Package peer is the link to another node over HTTP. It joins the engine's queues to the hop
// protocol, dials if it has the peer's URL, and shows the link's health.
package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

const (
	// missedHeartbeats is how many may pass before a peer that should dial is shown as down.
	missedHeartbeats = 3
	// Shorter than most servers' own, so that a request rarely meets a connection that is being closed.
	idleTimeout = 30 * time.Second
)

// Options describe a peer. The caller has checked them.
type Options struct {
	// Name is the peer's node name, as the engine knows it.
	Name string
	// URL is nil if the peer dials us. Token, TLS and Proxy go with it.
	URL   *url.URL
	Token string
	TLS   *tls.Config
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	// Limits that are zero take the protocol's defaults, except that several batches may be in flight.
	Limits      channel.Limits
	ReceiveOnly bool
	Log         zerolog.Logger
}

// A Link is both directions between this node and one peer.
type Link struct {
	options Options
	control link.Control
	end     *channel.End
	server  *channel.Server
	// heard holds a token once the peer has made a request.
	heard chan struct{}
}

// New returns a link that takes what the peer pushes at once, and sends once it runs. Messages come in
// at front and go out from home, which are one engine outside a cluster.
func New(front, home *engine.Engine, o Options) *Link {
	stream, store := home.Stream(engine.PeerLink, o.Name), channel.Store(front)
	if front != home {
		stream, store = splitQueue{stream, front.Stream(engine.PeerLink, o.Name)}, splitStore{front, home}
	}
	o.Limits.InFlight = cmp.Or(o.Limits.InFlight, channel.UsualInFlight)
	o.Limits.Uploads = channel.NodeUploads
	l := &Link{options: o, control: stream, heard: make(chan struct{}, 1)}
	l.end = channel.NewEnd(channel.Config{
		Peer: o.Name, Store: store, Queue: stream, Siding: stream, Room: front.Room(o.Name), Outcomes: front.Outcomes(o.Name), Fragments: front.Fragments(),
		IdleFragments: front.IdleFragments, Memory: front.PeerMemory(o.Name), Limits: o.Limits, ReceiveOnly: o.ReceiveOnly,
		Log: o.Log.With().Str("link", string(engine.PeerLink)+"/"+o.Name).Logger(),
	})
	l.server = channel.NewServer(l.end, channel.ServerOptions{Dials: o.URL != nil, Draining: front.Draining(), Heard: l.hear})
	return l
}

// Server answers the peer's requests.
func (l *Link) Server() *channel.Server { return l.server }

// Run works the link until ctx ends. It dials from the host of ctx.
func (l *Link) Run(ctx context.Context) {
	if l.options.URL != nil {
		l.dial(ctx)
		return
	}
	defer l.server.Close()
	l.control.Run(ctx, l.await)
}

func (l *Link) hear(fault error) {
	if l.options.URL != nil {
		return
	}
	if fault != nil {
		l.control.Down(fault)
	} else {
		l.control.Up()
	}
	select {
	case l.heard <- struct{}{}:
	default:
	}
}

// heedPosition starts the channel over if an operator, or a salvage, has asked for that.
func (l *Link) heedPosition(ctx context.Context) error {
	if l.control.Position() == nil {
		return nil
	}
	if err := l.end.StartOver(ctx); err != nil {
		return err
	}
	return l.control.Positioned(ctx)
}

// await is the session of a link whose peer dials.
func (l *Link) await(ctx context.Context) error {
	if err := l.heedPosition(ctx); err != nil {
		return err
	}
	l.server.Attend(ctx)
	silence := missedHeartbeats * l.server.Heartbeat()
	timer := time.NewTimer(silence)
	defer timer.Stop()
	for {
		select {
		case <-l.heard:
		case <-timer.C:
			l.control.Down(fmt.Errorf("peer %q has not dialled for %s", l.options.Name, silence))
		case <-ctx.Done():
			return nil
		}
		timer.Reset(silence)
	}
}

// dial runs each direction as a session of its own, so that a failure of one does not stop the other.
func (l *Link) dial(ctx context.Context) {
	transport := l.options.transport(ctx)
	defer transport.CloseIdleConnections()
	bounded := host.From(ctx).BoundAnswerHeads(transport)
	dialler := channel.NewDialler(l.end, channel.Remote{URL: l.options.URL, Token: l.options.Token, Transport: bounded})
	h := &health{control: l.control}
	var directions sync.WaitGroup
	directions.Go(func() {
		l.control.Run(ctx, func(ctx context.Context) error {
			if err := l.heedPosition(ctx); err != nil {
				return h.ended(ctx, outward, err)
			}
			return h.ended(ctx, outward, dialler.KeepPushing(ctx, func(fault error) { h.set(outward, fault) }))
		})
	})
	l.control.Run(ctx, func(ctx context.Context) error {
		return h.ended(ctx, inward, dialler.KeepPulling(ctx, func() { h.set(inward, nil) }))
	})
	directions.Wait()
}

// transport speaks HTTP/1.1 only, so that a request that times out takes its dead connection with it.
func (o Options) transport(ctx context.Context) *http.Transport {
	return &http.Transport{
		DialContext:            host.From(ctx).Dial,
		Proxy:                  o.Proxy,
		TLSClientConfig:        o.TLS,
		TLSHandshakeTimeout:    idleTimeout,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    o.Limits.InFlight + 2,
		IdleConnTimeout:        idleTimeout,
		OnProxyConnectResponse: checkTunnel,
	}
}

func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the proxy answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}
