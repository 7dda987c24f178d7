package wssec_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
)

func TestKeysAreReadFromPEMAndPKCS12(t *testing.T) {
	own, other := as4test.Key("own"), as4test.Key("other")
	certificate, key := as4test.CertificatePEM(own), as4test.KeyPEM(own)
	block := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	store := func(encoder *pkcs12.Encoder) []byte {
		data, err := encoder.Encode(own.Key, own.Certificate, []*x509.Certificate{other.Certificate}, "sésame")
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	for name, data := range map[string][]byte{
		"PKCS#8":         slices.Concat(key, certificate),
		"PKCS#1, chain":  slices.Concat(as4test.CertificatePEM(other), certificate, block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(own.Key))),
		"PKCS#12":        store(pkcs12.Modern2023),
		"legacy PKCS#12": store(pkcs12.LegacyDES),
	} {
		if got, err := wssec.ParseKeyPair(data, "sésame"); err != nil || !got.Key.Equal(own.Key) || !got.Certificate.Equal(own.Certificate) {
			t.Errorf("%s: %v", name, err)
		}
	}
	edwards, _ := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	for want, data := range map[string][]byte{
		"password":               store(pkcs12.Modern2023),
		"no certificate belongs": slices.Concat(key, as4test.CertificatePEM(other)),
		"no RSA private key":     certificate,
		"is encrypted":           block("ENCRYPTED PRIVATE KEY", nil),
		"not an RSA key":         block("PRIVATE KEY", edwards),
		"it is not PEM":          []byte("text"),
	} {
		if _, err := wssec.ParseKeyPair(data, "wrong"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, data := range [][]byte{own.Certificate.Raw, slices.Concat(key, certificate, as4test.CertificatePEM(other))} {
		if got, err := wssec.ParseCertificate(data); err != nil || !got.Equal(own.Certificate) {
			t.Errorf("got %v", err)
		}
	}
	if _, err := wssec.ParseCertificate(key); err == nil {
		t.Error("a key passed for a certificate")
	}
}

func TestCertificateMustBeCurrentAndItsKeyLong(t *testing.T) {
	certificate := as4test.Key("own").Certificate
	for at, good := range map[time.Time]bool{
		certificate.NotBefore.Add(-time.Second): false, certificate.NotBefore: true,
		certificate.NotAfter: true, certificate.NotAfter.Add(time.Second): false,
	} {
		if err := wssec.CheckCertificate(certificate, at); (err == nil) != good {
			t.Errorf("at %s: %v", at, err)
		}
	}
	short, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	if err := wssec.CheckCertificate(as4test.Certify(short, "short", certificate.NotAfter).Certificate, certificate.NotAfter); !errors.Is(err, wssec.ErrNotAllowed) {
		t.Errorf("got %v", err)
	}
}
