package relay

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/textfile"
	"github.com/relay/relay/relay/internal/settings"
)

// ServerTLS makes a listener speak TLS 1.2 or later. Its fields name PEM files.
type ServerTLS struct {
	_ growing

	// Cert holds the certificate, followed by its chain, and Key its private key.
	Cert string `yaml:"cert,path"`
	Key  string `yaml:"key,path"`
	// ClientCA holds the authorities that vouch for Party.Subjects. Tokens go on working beside it.
	ClientCA string `yaml:"client_ca,path"`
}

// ClientTLS says how a link secures the connections that it dials, with TLS 1.2 or later.
type ClientTLS struct {
	_ growing

	// CA is a PEM file of the authorities to trust in place of the system's.
	CA string `yaml:"ca,path"`
	// Cert and Key are PEM files of a client certificate and its private key.
	Cert string `yaml:"cert,path"`
	Key  string `yaml:"key,path"`
	// ServerName is the name to expect in the server's certificate. The default is the host that is dialled.
	ServerName string `yaml:"server_name"`
}

// plan returns nil if t is nil.
func (t *ServerTLS) plan(at settings.Field) *tls.Config {
	if t == nil {
		return nil
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		// HTTP/2 would take in a body that waits for room, outside the node's budget and in the way of its connection's others.
		NextProtos:   []string{"http/1.1"},
		Certificates: []tls.Certificate{readKeyPair(at, t.Cert, t.Key)},
		ClientCAs:    readPool(at.Key("client_ca"), t.ClientCA),
	}
}

// plan returns nil if t is nil.
func (t *ClientTLS) plan(at settings.Field) *tls.Config {
	if t == nil {
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName, RootCAs: readPool(at.Key("ca"), t.CA)}
	if t.Cert != "" || t.Key != "" {
		pair := readKeyPair(at, t.Cert, t.Key)
		// Left to itself, the client would silently send none to a server that lists other authorities.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config
}

func readKeyPair(at settings.Field, certPath, keyPath string) tls.Certificate {
	if certPath == "" || keyPath == "" {
		at.Fail("needs both cert and key")
		return tls.Certificate{}
	}
	chain, key := readCertificates(at.Key("cert"), certPath), readPEM(at.Key("key"), keyPath)
	if chain == nil || key == nil {
		return tls.Certificate{}
	}
	var encoded []byte
	for _, certificate := range chain {
		encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	pair, err := tls.X509KeyPair(encoded, key)
	if err != nil {
		at.Key("key").Bad(keyPath, "is not the certificate's private key in PEM, without a password (%v)", err)
	}
	noteDates(at.Key("cert"), chain...)
	return pair
}

func readPool(at settings.Field, path string) *x509.CertPool {
	if path == "" {
		return nil
	}
	pool := x509.NewCertPool()
	authorities := readCertificates(at, path)
	for _, authority := range authorities {
		pool.AddCert(authority)
	}
	if len(authorities) > 0 {
		noteDates(at, checkup.BestAuthority(time.Now(), authorities))
	}
	return pool
}

// readCertificates reads PEM, or the DER in which Windows exports a certificate.
func readCertificates(at settings.Field, path string) []*x509.Certificate {
	if isContent(at, path) {
		return nil
	}
	certificates, err := textfile.Certificates(path)
	if err != nil {
		at.Bad(path, "%v", err)
	}
	return certificates
}

// readPinned returns a file's first certificate, or nil. The file may go on with its chain, but pinning that would
// admit the authority as the party. A further certificate that signed none of the others was meant to count too.
func readPinned(at settings.Field, path string) *x509.Certificate {
	chain := readCertificates(at, path)
	if len(chain) == 0 {
		return nil
	}
	for _, further := range chain[1:] {
		signed := func(c *x509.Certificate) bool {
			return !bytes.Equal(c.RawIssuer, c.RawSubject) && bytes.Equal(c.RawIssuer, further.RawSubject)
		}
		if !further.Equal(chain[0]) && !slices.ContainsFunc(chain, signed) {
			at.Bad(path, "also holds the certificate %q, which is not of the first one's chain: give each a file of its own, and list both", further.Subject)
		}
	}
	return chain[0]
}

// isContent refuses PEM in the place of a path, before an error can show it.
func isContent(at settings.Field, path string) bool {
	pasted := strings.Contains(path, "-----BEGIN")
	if pasted {
		at.Fail("takes the path of a file, not its content")
	}
	return pasted
}

// readPEM returns nil once it has reported a problem.
func readPEM(at settings.Field, path string) []byte {
	if isContent(at, path) {
		return nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		at.Bad(path, "cannot be read: %v", err)
		return nil
	}
	return append(data, '\n')
}
