package wssec

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"software.sslmate.com/src/go-pkcs12"
)

// The sizes of RSA keys, in bits. The upper one bounds the work that a stranger's certificate can ask for.
const (
	MinKeyBits = 2048
	MaxKeyBits = 8192
)

// A KeyPair is a certificate with its private key.
type KeyPair struct {
	Certificate *x509.Certificate
	Key         *rsa.PrivateKey
}

// ParseKeyPair reads PKCS#12, or PEM that holds an unencrypted key and its certificate in any order.
// Two PEM files can be joined with a newline. The password is for PKCS#12.
func ParseKeyPair(data []byte, password string) (*KeyPair, error) {
	key, certificates, err := parseKey(data, password)
	if err != nil {
		return nil, err
	}
	for _, certificate := range certificates {
		if key.PublicKey.Equal(certificate.PublicKey) {
			return &KeyPair{certificate, key}, nil
		}
	}
	return nil, errors.New("no certificate belongs to the private key")
}

// ParseKey is ParseKeyPair for a key that may lack its certificate.
func ParseKey(data []byte, password string) (*rsa.PrivateKey, error) {
	key, _, err := parseKey(data, password)
	return key, err
}

func parseKey(data []byte, password string) (*rsa.PrivateKey, []*x509.Certificate, error) {
	var key any
	var certificates []*x509.Certificate
	var err error
	if isPEM(data) {
		if key, err = parsePEMKey(data); err == nil {
			certificates, err = parsePEMCertificates(data)
		}
	} else {
		var first *x509.Certificate
		if key, first, certificates, err = pkcs12.DecodeChain(data, password); err != nil {
			err = fmt.Errorf("it is not PEM, and cannot be read as PKCS#12: %w", err)
		}
		certificates = append(certificates, first)
	}
	if err != nil {
		return nil, nil, err
	}
	private, ok := key.(*rsa.PrivateKey)
	if !ok {
		return nil, nil, errors.New("the private key is not an RSA key")
	}
	return private, certificates, nil
}

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

func parsePEMKey(data []byte) (any, error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
			return nil, errors.New("the PEM key is encrypted; decrypt it, or use PKCS#12")
		case block.Type == "RSA PRIVATE KEY":
			return x509.ParsePKCS1PrivateKey(block.Bytes)
		case block.Type == "PRIVATE KEY":
			return x509.ParsePKCS8PrivateKey(block.Bytes)
		}
	}
	return nil, errors.New("it holds no RSA private key")
}

func parsePEMCertificates(data []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, err
			}
			certificates = append(certificates, certificate)
		}
	}
	return certificates, nil
}

// ParseCertificate reads a certificate with an RSA key from DER or PEM. Of a chain it takes the
// first, so that an authority is never mistaken for the partner.
func ParseCertificate(data []byte) (*x509.Certificate, error) {
	parse := x509.ParseCertificates
	if isPEM(data) {
		parse = parsePEMCertificates
	}
	certificates, err := parse(data)
	if err != nil {
		return nil, err
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	_, err = publicKey(certificates[0])
	return certificates[0], err
}

// CheckCertificate fails if a certificate is not valid at that time, or its key is too short.
func CheckCertificate(certificate *x509.Certificate, now time.Time) error {
	key, err := publicKey(certificate)
	switch {
	case err != nil:
		return err
	case key.N.BitLen() < MinKeyBits:
		return fmt.Errorf("a key of %d bits is %w; the least is %d", key.N.BitLen(), ErrNotAllowed, MinKeyBits)
	case now.Before(certificate.NotBefore):
		return fmt.Errorf("the certificate is not valid before %s", certificate.NotBefore.Format(time.RFC3339))
	case now.After(certificate.NotAfter):
		return fmt.Errorf("the certificate expired at %s", certificate.NotAfter.Format(time.RFC3339))
	}
	return nil
}

func publicKey(certificate *x509.Certificate) (*rsa.PublicKey, error) {
	key, ok := certificate.PublicKey.(*rsa.PublicKey)
	if !ok {
		return nil, notAllowed("kind of key", certificate.PublicKeyAlgorithm.String())
	}
	if key.N.BitLen() > MaxKeyBits {
		return nil, fmt.Errorf("a key of %d bits is %w; the most is %d", key.N.BitLen(), ErrNotAllowed, MaxKeyBits)
	}
	return key, nil
}
