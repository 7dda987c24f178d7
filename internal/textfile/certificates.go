package textfile

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// Certificates reads PEM, or the DER in which Windows exports a certificate. It returns at least
// one, or an error in words that follow the path.
func Certificates(path string) ([]*x509.Certificate, error) {
	text, err := Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(append(text, '\n')); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a broken certificate: %w", err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		der, _ := os.ReadFile(path)
		if certificates, _ = x509.ParseCertificates(der); len(certificates) == 0 {
			return nil, errors.New("holds no certificate in PEM or DER")
		}
	}
	return certificates, nil
}
