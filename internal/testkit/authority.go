package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"testing"
	"time"
)

// An Authority is a certificate authority that lasts for one test.
type Authority struct {
	// CertFile holds the authority's certificate, in PEM.
	CertFile string

	dir  string
	root Certificate
}

// A Certificate comes with its key, both in memory and as PEM files.
type Certificate struct {
	CertFile, KeyFile string
	TLS               tls.Certificate
}

// NewAuthority returns an authority whose files go when the test ends.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a, err := CreateAuthority(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// CreateAuthority returns an authority that keeps its files in dir.
func CreateAuthority(dir string) (*Authority, error) {
	a := &Authority{dir: dir}
	var err error
	a.root, err = a.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "test authority " + rand.Text()},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	a.CertFile = a.root.CertFile
	return a, err
}

// Issue is Create for a test.
func (a *Authority) Issue(t testing.TB, name string, hosts ...string) Certificate {
	t.Helper()
	c, err := a.Create(name, hosts...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Create returns a certificate with the common name name, for a client or a
// server. It is valid for hosts or, if none is given, for loopback.
func (a *Authority) Create(name string, hosts ...string) (Certificate, error) {
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// Pool returns a pool that trusts this authority alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.root.TLS.Leaf)
	return pool
}

// ClientConfig trusts this authority alone, and presents certificates.
func (a *Authority) ClientConfig(certificates ...Certificate) *tls.Config {
	config := &tls.Config{RootCAs: a.Pool(), MinVersion: tls.VersionTLS12}
	for _, c := range certificates {
		config.Certificates = append(config.Certificates, c.TLS)
	}
	return config
}

func (a *Authority) sign(template *x509.Certificate) (c Certificate, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return c, err
	}
	// The clock of testing/synctest starts in 2000.
	template.NotBefore = time.Date(1999, time.January, 1, 0, 0, 0, 0, time.UTC)
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	issuer, issuerKey := a.root.TLS.Leaf, a.root.TLS.PrivateKey
	if template.IsCA {
		issuer, issuerKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return c, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return c, err
	}
	if c.CertFile, err = a.write("CERTIFICATE", certDER); err != nil {
		return c, err
	}
	if c.KeyFile, err = a.write("PRIVATE KEY", keyDER); err != nil {
		return c, err
	}
	c.TLS, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	return c, err
}

func (a *Authority) write(kind string, der []byte) (string, error) {
	file, err := os.CreateTemp(a.dir, "*.pem")
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.Name(), pem.Encode(file, &pem.Block{Type: kind, Bytes: der})
}
