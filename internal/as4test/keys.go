// Package as4test is what tests of AS4 share: keys, the captured messages, and Apache WSS4J.
package as4test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"sync"
	"time"

	"github.com/relay/relay/internal/as4/wssec"
)

var keys sync.Map

// Key returns a self-signed RSA-2048 key pair with that common name. Making one is slow, so each
// name has one for the life of the process: use few names. It is valid from before the time at
// which a synctest bubble starts.
func Key(name string) *wssec.KeyPair {
	once, _ := keys.LoadOrStore(name, sync.OnceValue(func() *wssec.KeyPair {
		key := must(rsa.GenerateKey(rand.Reader, wssec.MinKeyBits))
		return Certify(key, name, time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC))
	}))
	return once.(func() *wssec.KeyPair)()
}

// Certify returns a key with a new self-signed certificate, which is quick.
func Certify(key *rsa.PrivateKey, name string, notAfter time.Time) *wssec.KeyPair {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name, Organization: []string{"Tests, Inc."}, Country: []string{"BE"}},
		NotBefore: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:  notAfter,
		KeyUsage:  x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	return &wssec.KeyPair{Certificate: must(x509.ParseCertificate(der)), Key: key}
}

// CertificatePEM returns a pair's certificate.
func CertificatePEM(pair *wssec.KeyPair) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate.Raw})
}

// KeyPEM returns a pair's private key, as PKCS#8.
func KeyPEM(pair *wssec.KeyPair) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(pair.Key))})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
