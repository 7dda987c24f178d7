package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

// issue returns a certificate that issuer signed, or a self-signed one that can sign others.
func issue(t *testing.T, issuer *tls.Certificate, life time.Duration, name string, alternatives ...string) *tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: alternatives, IsCA: issuer == nil, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(life),
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func basic(credentials string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestOnlyItsOwnCredentialsProveAName(t *testing.T) {
	ca, pinned, expired := issue(t, nil, time.Hour, "ca"), issue(t, nil, time.Hour, "p"), issue(t, nil, -time.Hour, "e")
	directory, err := NewDirectory(map[string]Credentials{
		"acme":   {Tokens: []string{"old", "n:ew"}, Subjects: []string{"acme.example"}},
		"globex": {Tokens: []string{"g"}, Subjects: []string{"globex.example"}, Certificates: []*x509.Certificate{pinned.Leaf, expired.Leaf}},
	})
	if err != nil {
		t.Fatal(err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(ca.Leaf)
	trusted.AddCert(pinned.Leaf)
	const verified, unverified, refused = tls.VerifyClientCertIfGiven, tls.RequestClientCert, string(hop.Unauthenticated)

	for name, c := range map[string]struct {
		authorization string
		certificate   *tls.Certificate
		listener      tls.ClientAuthType
		want          string
	}{
		"nothing":                        {want: refused},
		"bearer":                         {authorization: "Bearer old", want: "acme"},
		"second token, any case":         {authorization: "bEARER  n:ew", want: "acme"},
		"wrong token":                    {authorization: "Bearer ol", want: refused},
		"empty token":                    {authorization: "Bearer", want: refused},
		"no scheme":                      {authorization: "old", want: refused},
		"basic":                          {authorization: basic("acme:n:ew"), want: "acme"},
		"basic with another's token":     {authorization: basic("acme:g"), want: refused},
		"pinned":                         {"", pinned, unverified, "globex"},
		"pinned and expired":             {"", expired, unverified, refused},
		"common name":                    {"", issue(t, ca, time.Hour, "acme.example"), verified, "acme"},
		"alternative name":               {"", issue(t, ca, time.Hour, "x", "acme.example"), verified, "acme"},
		"subjects of two names":          {"", issue(t, ca, time.Hour, "globex.example", "acme.example"), verified, refused},
		"subject that nobody verified":   {"", issue(t, nil, time.Hour, "acme.example"), unverified, refused},
		"subject signed by a pinned one": {"", issue(t, pinned, time.Hour, "acme.example"), verified, refused},
		"token through a proxy":          {"Bearer g", issue(t, ca, time.Hour, "proxy"), verified, "globex"},
		"token and certificate of two":   {"Bearer old", pinned, unverified, refused},
		"wrong token, good certificate":  {"Bearer x", pinned, unverified, refused},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				name, err := directory.Identify(r)
				_, _ = io.WriteString(w, name+string(hop.CodeOf(err)))
			}))
			server.TLS = &tls.Config{ClientAuth: c.listener, ClientCAs: trusted}
			server.StartTLS()
			defer server.Close()
			if c.certificate != nil {
				server.Client().Transport.(*http.Transport).TLSClientConfig.GetClientCertificate =
					func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate, nil }
			}
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
			if c.authorization != "" {
				request.Header.Set("Authorization", c.authorization)
			}
			response, err := server.Client().Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if got, _ := io.ReadAll(response.Body); string(got) != c.want {
				t.Errorf("got %q; want %q", got, c.want)
			}
		})
	}
}

func TestTwoNamesCannotShareACredential(t *testing.T) {
	certificate := issue(t, nil, time.Hour, "c").Leaf
	for _, shared := range []Credentials{
		{Tokens: []string{"secret"}}, {Subjects: []string{"s"}}, {Certificates: []*x509.Certificate{certificate}},
	} {
		_, err := NewDirectory(map[string]Credentials{"a": shared, "b": shared})
		if err == nil || !strings.Contains(err.Error(), `"a" and "b"`) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestEmptyCredentialsAreRefused(t *testing.T) {
	for _, empty := range []Credentials{{Tokens: []string{""}}, {Subjects: []string{""}}} {
		if _, err := NewDirectory(map[string]Credentials{"a": empty}); err == nil {
			t.Errorf("%v was accepted", empty)
		}
	}
}
