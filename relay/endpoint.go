package relay

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/relay/relay/relay/internal/settings"
)

// An endpoint is where and how one listener listens.
type endpoint struct {
	// key is the setting that holds address.
	key, address string
	tls          *tls.Config
	// clientCA verifies client certificates, which the handshake takes as they come.
	clientCA *x509.CertPool
}

func (p *plan) planListeners(at settings.Field) {
	c, admin := p.config, at.Key("admin")
	p.partner = endpoint{key: "listen", address: c.Listen, tls: c.TLS.plan(at.Key("tls"))}
	p.admin = endpoint{key: "admin.listen", address: c.Admin.Listen, tls: c.Admin.TLS.plan(admin.Key("tls"))}
	p.adminTokens = p.planTokens(admin, c.Admin.Tokens)
	p.refuseEmpty(admin.Key("token"), c.Admin.Tokens, "the listener would ask for none")
	if c.TLS != nil {
		p.askForCertificates(&p.partner)
	}
	p.parties.Trust(p.partner.clientCA)
	p.peers.Trust(p.partner.clientCA)
	if c.Hop != nil {
		p.planHopListener(at.Key("hop"))
		p.peers.Trust(p.hop.clientCA)
	}

	switch exposed := checkAddress(at.Key("listen"), c.Listen); {
	case exposed && c.isOpen():
		at.Key("listen").Bad(c.Listen, "is beyond loopback, but a node without parties asks for no credentials; add parties, or listen on 127.0.0.1")
	case exposed && c.TLS == nil:
		at.Key("listen").Warn("is beyond loopback without tls, so tokens and payloads travel in the clear unless a proxy adds TLS")
	}
	if checkAddress(admin.Key("listen"), c.Admin.Listen) && len(c.Admin.Tokens) == 0 {
		admin.Key("listen").Bad(c.Admin.Listen, "is beyond loopback, so admin.token must be set")
	}
	if c.Listen == c.Admin.Listen && !strings.HasSuffix(c.Listen, ":0") {
		admin.Key("listen").Bad(c.Admin.Listen, "is also the partner listener's address; each needs its own")
	}
	if c.Admin.TLS != nil && c.Admin.TLS.ClientCA != "" {
		admin.Key("tls").Key("client_ca").Fail("is not used here: operators prove themselves with admin.token")
	}
}

func (p *plan) planHopListener(at settings.Field) {
	c := p.config
	p.hop = endpoint{key: "hop.listen", address: c.Hop.Listen, tls: c.Hop.TLS.plan(at.Key("tls"))}
	if c.Hop.TLS != nil {
		p.askForCertificates(&p.hop)
	}
	if checkAddress(at.Key("listen"), c.Hop.Listen) && c.Hop.TLS == nil {
		at.Key("listen").Warn("is beyond loopback without hop.tls, so tokens and payloads travel in the clear unless a proxy adds TLS")
	}
	if (c.Hop.Listen == c.Listen || c.Hop.Listen == c.Admin.Listen) && !strings.HasSuffix(c.Hop.Listen, ":0") {
		at.Key("listen").Bad(c.Hop.Listen, "is also another listener's address; each needs its own")
	}
}

// askForCertificates has the handshake take any client certificate, since a pinned one needs no
// authority and a client with a token needs no certificate.
func (p *plan) askForCertificates(e *endpoint) {
	config := e.tls
	e.clientCA = config.ClientCAs
	if config.ClientCAs != nil {
		config.ClientAuth = tls.RequestClientCert
	}
	for c := range p.credentials {
		if c.kind == "certificate" {
			// Naming authorities would make clients withhold a certificate that another has signed.
			config.ClientAuth, config.ClientCAs = tls.RequestClientCert, nil
		}
	}
}

// checkAddress reports whether a valid address can be reached from other machines.
func checkAddress(at settings.Field, address string) (exposed bool) {
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || strings.ContainsAny(host, "/ ") {
		at.Bad(address, "is not a host and port, such as 127.0.0.1:8080")
		return false
	}
	return !isLoopback(host)
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}
