package relay

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"sync/atomic"
)

// verifyClients shows server's handlers which client certificates the authorities vouch for. The
// handshake cannot do it: there, verifying is all or nothing, and would turn pinned certificates away.
func verifyClients(server *http.Server, current func() *x509.CertPool) {
	type verdict struct {
		authorities *x509.CertPool
		chains      [][]*x509.Certificate
	}
	type verdictKey struct{}

	server.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, verdictKey{}, new(atomic.Pointer[verdict]))
	}
	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if authorities := current(); authorities != nil && r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			// An open connection loses its standing when a reload drops its authority.
			known := r.Context().Value(verdictKey{}).(*atomic.Pointer[verdict])
			v := known.Load()
			if v == nil || v.authorities != authorities {
				v = &verdict{authorities, verifiedChains(r.TLS.PeerCertificates, authorities)}
				known.Store(v)
			}
			request, state := *r, *r.TLS
			state.VerifiedChains, request.TLS = v.chains, &state
			r = &request
		}
		next.ServeHTTP(w, r)
	})
}

func verifiedChains(presented []*x509.Certificate, authorities *x509.CertPool) [][]*x509.Certificate {
	intermediates := x509.NewCertPool()
	for _, certificate := range presented[1:] {
		intermediates.AddCert(certificate)
	}
	chains, _ := presented[0].Verify(x509.VerifyOptions{
		Roots: authorities, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return chains
}
