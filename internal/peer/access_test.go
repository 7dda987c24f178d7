package peer_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func startEdge(l *lab.Lab, settings, ofHub string) *lab.Node {
	return l.Start("edge", parties+edgeRoutes+settings+"\npeers: {hub: {"+anyone+", "+ofHub+"}}")
}

func startHub(l *lab.Lab, ofEdge string) *lab.Node {
	return l.Start("hub", parties+hubRoutes+"peers: {edge: {"+anyone+", "+ofEdge+"}}")
}

func keyPair(c testkit.Certificate) string {
	return fmt.Sprintf("cert: %q, key: %q", c.CertFile, c.KeyFile)
}

func TestEachEndProvesItselfOrNothingCrosses(t *testing.T) {
	authority, stranger := testkit.NewAuthority(t), testkit.NewAuthority(t)
	pinned := stranger.Issue(t, "hub")
	var (
		token    = "token: " + linkToken
		listener = fmt.Sprintf("tls: {%s, client_ca: %q}", keyPair(authority.Issue(t, "edge", "edge")), authority.CertFile)
		trust    = fmt.Sprintf("ca: %q", authority.CertFile)
		secure   = func(settings ...string) string {
			return "url: 'https://edge:80', tls: {" + strings.Join(settings, ", ") + "}"
		}
	)
	for name, c := range map[string]struct{ atEdge, atHub, refusal string }{
		"token":                   {token, token + ", " + secure(trust), ""},
		"token being replaced":    {"token: [" + lab.Token("old") + ", " + linkToken + "]", token + ", " + secure(trust), ""},
		"signed certificate":      {"subject: hub", secure(trust, keyPair(authority.Issue(t, "hub"))), ""},
		"pinned certificate":      {fmt.Sprintf("certificate: %q", pinned.CertFile), secure(trust, keyPair(pinned)), ""},
		"wrong token":             {token, "token: " + lab.Token("other") + ", " + secure(trust), "Unauthenticated"},
		"token of a party":        {token, "token: " + lab.Token("acme") + ", " + secure(trust), "Unauthenticated"},
		"certificate of another":  {"subject: hub", secure(trust, keyPair(authority.Issue(t, "other"))), "Unauthenticated"},
		"certificate not pinned":  {fmt.Sprintf("certificate: %q", pinned.CertFile), secure(trust, keyPair(stranger.Issue(t, "hub"))), "Unauthenticated"},
		"server not trusted":      {token, token + ", " + secure(fmt.Sprintf("ca: %q", stranger.CertFile)), "unknown authority"},
		"server under other name": {token, token + ", " + secure(trust, "server_name: other"), "not other"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				// The listener's client_ca needs a subject to vouch for.
				if !strings.Contains(c.atEdge, "subject:") {
					c.atEdge += ", subject: nobody"
				}
				edge := startEdge(l, listener, c.atEdge)
				// Its own parties would share the token that is tried.
				hub := l.Start("hub", "parties: {erp: {token: "+lab.Token("erp")+", may_send_to: ['*']}}\n"+hubRoutes+"peers: {edge: {"+anyone+", "+c.atHub+"}}")
				if c.refusal == "" {
					bothWays(t, edge, hub)
					return
				}
				edge.As("acme").Send("erp", "1", "")
				hub.As("erp").Send("acme", "1", "")
				awaitDown(l, hub, "edge", c.refusal)
				expect(t, hub.As("erp"), nil)
				expect(t, edge.As("acme"), nil)
				equal(t, "dead letters", len(hub.DeadLetters())+len(edge.DeadLetters()), 0)
				equal(t, "tokens in the logs", len(hub.Logged(lab.Token("")))+len(edge.Logged(lab.Token(""))), 0)
			})
		})
	}
}

func TestNodeUnderAnotherNameIsRefusedByEitherEnd(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		startEdge(l, "", "token: "+linkToken)
		awaitDown(l, l.Start("other", "peers: {edge: {url: 'http://edge', "+trusted+"}}"), "edge", `from a node named "other"`)
		awaitDown(l, l.Start("hub", "peers: {far: {url: 'http://edge', "+trusted+"}}"), "far", `is named "edge"`)
	})
}

// forwardProxy carries plain requests and tunnels for a user with the password "secret".
func forwardProxy(l *lab.Lab, carried *atomic.Int32) http.HandlerFunc {
	plain := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: l.Transport(),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }}
	return func(w http.ResponseWriter, r *http.Request) {
		credentials := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
		if _, password, _ := credentials.BasicAuth(); password != "secret" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if carried.Add(1); r.Method != http.MethodConnect {
			plain.ServeHTTP(w, r)
			return
		}
		far, err := l.Dial(r.Context(), "tcp", r.Host)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}
}

func TestLinkCrossesAForwardProxy(t *testing.T) {
	authority := testkit.NewAuthority(t)
	for name, c := range map[string]struct{ listener, dialling string }{
		"plain":  {"", "url: 'http://edge'"},
		"tunnel": {"tls: {" + keyPair(authority.Issue(t, "edge", "edge")) + "}", fmt.Sprintf("url: 'https://edge:80', tls: {ca: %q}", authority.CertFile)},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				var carried atomic.Int32
				l.Serve("proxy", forwardProxy(l, &carried))
				edge := startEdge(l, c.listener, "token: "+linkToken)
				hub := startHub(l, c.dialling+", proxy: 'http://user:mistaken@proxy', token: "+linkToken)
				awaitDown(l, hub, "edge", "407")
				equal(t, "passwords in the log", len(hub.Logged("mistaken")), 0)

				reconfigure(hub, "edge", func(p *relay.Peer) { p.Proxy = "http://user:secret@proxy" })
				bothWays(t, edge, hub)
				equal(t, "the proxy was used", carried.Load() > 0, true)
			})
		})
	}
}

func TestHopListenerTakesTheProtocolOffThePartnerListener(t *testing.T) {
	authority := testkit.NewAuthority(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		listener := fmt.Sprintf("hop: {listen: 'edge:90', tls: {%s, client_ca: %q}}", keyPair(authority.Issue(t, "edge", "edge")), authority.CertFile)
		edge := startEdge(l, listener, "subject: hub, token: "+linkToken)
		hub := startHub(l, "url: 'http://edge', token: "+linkToken)
		awaitDown(l, hub, "edge", "NotFound")
		hub.Stop()
		bothWays(t, edge, startHub(l, fmt.Sprintf("url: 'https://edge:90', tls: {ca: %q, %s}", authority.CertFile, keyPair(authority.Issue(t, "hub")))))

		transport := l.Transport()
		transport.TLSClientConfig = authority.ClientConfig()
		equal(t, "the partners' API there", statusOf(t, transport, "https://edge:90/v1/messages"), http.StatusNotFound)
	})
}

func statusOf(t *testing.T, transport http.RoundTripper, url string) int {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	response, err := transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	return response.StatusCode
}

func TestHandlerMountsUnderAPrefixBesideAnotherService(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, mux := startEdge(l, "", "token: "+linkToken), http.NewServeMux()
		mux.Handle("/b2b/", http.StripPrefix("/b2b", edge.HopHandler()))
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
		l.Serve("shop", mux)
		bothWays(t, edge, startHub(l, "url: 'http://shop/b2b', token: "+linkToken))
		equal(t, "the other service", statusOf(t, l.Transport(), "http://shop/hop/v1/push"), http.StatusTeapot)
	})
}
