package relay

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/host"
)

// Addrs are where a node listens, with the ports that it was given. Hop is nil without Config.Hop.
type Addrs struct{ Partner, Admin, Hop net.Addr }

// Listen opens the configured listeners, all or none, and serves them until the node stops.
// Once they take connections it logs "ready" and returns. Calling it again returns the same addresses.
func (n *Node) Listen() (Addrs, error) {
	n.listening.Lock()
	defer n.listening.Unlock()
	if n.closed {
		return Addrs{}, errStopping()
	}
	if n.partner == nil {
		partner, err := n.bind(n.plan().partner)
		if err != nil {
			return Addrs{}, err
		}
		admin, err := n.bind(n.plan().admin)
		if err != nil {
			return Addrs{}, errors.Join(err, partner.Close())
		}
		log := n.plan().log
		if n.plan().config.Hop != nil {
			peers, err := n.bind(n.plan().hop)
			if err != nil {
				return Addrs{}, errors.Join(err, partner.Close(), admin.Close())
			}
			n.hop = n.serve(func(p *plan) endpoint { return p.hop }, host.Peers, peers, n.HopHandler())
			log = log.With().Stringer("hop_listen", peers.Addr()).Logger()
		}
		n.partner = n.serve(func(p *plan) endpoint { return p.partner }, host.Partners, partner, n.Handler())
		n.admin = n.serve(func(p *plan) endpoint { return p.admin }, host.Operators, admin, n.AdminHandler())
		log.Info().Stringer("listen", partner.Addr()).Stringer("admin_listen", admin.Addr()).
			Str("data", n.plan().config.Data).Bool("open", n.front.engine.IsOpen()).Msg("ready")
	}
	addrs := Addrs{Partner: n.partner.address, Admin: n.admin.address}
	if n.hop != nil {
		addrs.Hop = n.hop.address
	}
	return addrs, nil
}

func (n *Node) bind(e endpoint) (net.Listener, error) {
	socket, err := n.host.Listen("tcp", e.address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s: %w on %s: stop the program that listens there, or choose another port", e.key, syscall.EADDRINUSE, e.address)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", e.key, err)
	}
	return socket, nil
}

// endListening returns the listeners, which are nil if there are none, and keeps Listen from opening any.
func (n *Node) endListening() (partner, admin, hop *listener) {
	n.listening.Lock()
	defer n.listening.Unlock()
	n.closed = true
	return n.partner, n.admin, n.hop
}

type listener struct {
	address net.Addr
	server  *http.Server
	served  chan struct{}
	// quiet holds a quietSpell for each connection that has no request of a known caller under way.
	quiet sync.Map
}

type quietSpell struct {
	since time.Time
	// silent says that the connection has sent no request yet.
	silent bool
}

// serve takes certificates from the plan that is in force at each handshake.
func (n *Node) serve(of func(*plan) endpoint, callers host.Callers, bound net.Listener, handler http.Handler) *listener {
	e := of(n.plan())
	l := &listener{address: bound.Addr(), served: make(chan struct{})}
	socket := n.host.Admit(bound, callers, l.closeQuiet)
	l.server = api.NewServer(takingTurns(socket, handler), n.plan().log)
	l.server.BaseContext = func(net.Listener) context.Context { return n.grace }
	l.server.ConnState = l.track
	if e.tls != nil {
		l.server.TLSConfig = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return of(n.plan()).tls, nil }}
		verifyClients(l.server, func() *x509.CertPool { return of(n.plan()).clientCA })
	}
	api.ShareConnections(l.server, n.host.Connections(callers), l.keep)
	bounded := api.BoundHeads(l.server, socket)
	go func() {
		defer close(l.served)
		var err error
		if e.tls != nil {
			err = l.server.ServeTLS(bounded, "", "")
		} else {
			err = l.server.Serve(bounded)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			n.stop(fmt.Errorf("%s: %w", e.key, err))
		}
		// Shutdown would wait five seconds for these, though none has work under way.
		for conn, spell := range l.quiet.Range {
			if spell.(quietSpell).silent {
				_ = conn.(net.Conn).Close()
			}
		}
	}()
	return l
}

func (l *listener) track(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		l.quiet.Delete(conn)
		return
	}
	// An active one stays here until its caller is known, or a stranger could hold it by not reading an answer.
	l.quiet.Store(conn, quietSpell{since: time.Now(), silent: state == http.StateNew})
}

func (l *listener) keep(conn net.Conn) { l.quiet.Delete(conn) }

// closeQuiet makes room for a new connection, at the cost of one that has not been used for a while.
func (l *listener) closeQuiet() {
	// One that was used more recently may be just about to be used again.
	const longEnough = time.Second
	for key, spell := range l.quiet.Range {
		if time.Since(spell.(quietSpell).since) < longEnough {
			continue
		}
		l.quiet.Delete(key)
		api.Abort(key.(net.Conn))
		return
	}
}

// takingTurns ends each connection after its answer while new ones wait, so that busy clients shut nobody out.
func takingTurns(socket *host.Listener, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket.Crowded() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// shutDown lets requests finish until ctx ends, and then breaks their connections.
func (l *listener) shutDown(ctx context.Context) {
	if l == nil {
		return
	}
	if l.server.Shutdown(ctx) != nil {
		_ = l.server.Close()
	}
	<-l.served
}
