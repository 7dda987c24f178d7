package wssec

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"

	"github.com/relay/relay/internal/as4/xmltree"
)

// A KeyReference is a way for a message to name a certificate.
type KeyReference uint8

const (
	// BinaryToken sends the certificate itself.
	BinaryToken KeyReference = iota
	// SubjectKeyID sends its subject key identifier.
	SubjectKeyID
	// IssuerSerial sends its issuer's name and its serial number.
	IssuerSerial
)

func (k KeyReference) String() string {
	return [...]string{"binary token", "subject key identifier", "issuer and serial number"}[k]
}

const (
	x509Token        = wss + "x509-token-profile-1.0#X509v3"
	x509PathToken    = wss + "x509-token-profile-1.0#X509PKIPathv1"
	x509SubjectKeyID = wss + "x509-token-profile-1.0#X509SubjectKeyIdentifier"
)

// A KeyName is what a message says about a certificate. It helps to choose a key, and proves nothing.
type KeyName struct {
	Form KeyReference
	// Certificate is set if the message carries it.
	Certificate *x509.Certificate

	keyID  []byte
	issuer string
	serial *big.Int
}

func (k KeyName) String() string {
	switch k.Form {
	case SubjectKeyID:
		return fmt.Sprintf("subject key identifier %.64x", k.keyID)
	case IssuerSerial:
		return fmt.Sprintf("serial number %s of %.200q", k.serial, k.issuer)
	}
	return fmt.Sprintf("%.200q", k.Certificate.Subject.String())
}

// Matches reports whether the name fits a certificate. Products spell an issuer in too many ways to
// compare, so the serial number decides, and using the key settles any doubt.
func (k KeyName) Matches(certificate *x509.Certificate) bool {
	switch k.Form {
	case SubjectKeyID:
		return bytes.Equal(k.keyID, subjectKeyID(certificate))
	case IssuerSerial:
		return k.serial.Cmp(certificate.SerialNumber) == 0
	}
	return k.Certificate.Equal(certificate)
}

// subjectKeyID derives the identifier as RFC 5280 suggests, if the certificate states none.
func subjectKeyID(certificate *x509.Certificate) []byte {
	if len(certificate.SubjectKeyId) > 0 {
		return certificate.SubjectKeyId
	}
	var info struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       asn1.BitString
	}
	_, _ = asn1.Unmarshal(certificate.RawSubjectPublicKeyInfo, &info) // It was parsed with the certificate.
	sum := sha1.Sum(info.Key.Bytes)
	return sum[:]
}

// readKeyName reads the KeyInfo of a Signature or an EncryptedKey.
func readKeyName(user *xmltree.Element, ids IDs) (KeyName, error) {
	reference := user.Child(DS, "KeyInfo").Child(WSSE, "SecurityTokenReference")
	if direct := reference.Child(WSSE, "Reference"); direct != nil {
		token := ids.Resolve(direct.Attr("URI"))
		if !token.Is(WSSE, "BinarySecurityToken") {
			return KeyName{}, fmt.Errorf("there is no token %.100q", direct.Attr("URI"))
		}
		return readToken(token)
	}
	if identifier := reference.Child(WSSE, "KeyIdentifier"); identifier != nil {
		if identifier.Attr("ValueType") != x509SubjectKeyID {
			return readToken(identifier)
		}
		id, err := readBase64(identifier, "the key identifier")
		return KeyName{Form: SubjectKeyID, keyID: id}, err
	}
	if pair := reference.Child(DS, "X509Data").Child(DS, "X509IssuerSerial"); pair != nil {
		if digits := pair.Child(DS, "X509SerialNumber").Value(); len(digits) <= 100 {
			if serial, ok := new(big.Int).SetString(digits, 10); ok {
				return KeyName{Form: IssuerSerial, issuer: pair.Child(DS, "X509IssuerName").Value(), serial: serial}, nil
			}
		}
		return KeyName{}, errors.New("the serial number is malformed")
	}
	return KeyName{}, fmt.Errorf("naming a key without a SecurityTokenReference is %w", ErrNotAllowed)
}

func readToken(token *xmltree.Element) (KeyName, error) {
	kind := token.Attr("ValueType")
	if kind != x509Token && kind != x509PathToken {
		return KeyName{}, notAllowed("kind of token", kind)
	}
	der, err := readBase64(token, "the token")
	if err != nil {
		return KeyName{}, err
	}
	if kind == x509PathToken {
		var path []asn1.RawValue
		if _, err := asn1.Unmarshal(der, &path); err != nil || len(path) == 0 {
			return KeyName{}, errors.New("the token is not a certificate path")
		}
		// A path runs from the authority down to the subject.
		der = path[len(path)-1].FullBytes
	}
	certificate, err := x509.ParseCertificate(der)
	return KeyName{Certificate: certificate}, err
}

// keyInfo returns the KeyInfo that names a certificate. A token is added to the header under tokenID.
func (k KeyReference) keyInfo(header *xmltree.Element, certificate *x509.Certificate, tokenID string) *xmltree.Element {
	info := xmltree.New(DS, "KeyInfo")
	reference := info.Add(WSSE, "SecurityTokenReference")
	switch k {
	case BinaryToken:
		token := header.Add(WSSE, "BinarySecurityToken").SetIn(wsu, "Id", tokenID)
		addBase64(token.Set("EncodingType", base64Binary).Set("ValueType", x509Token), certificate.Raw)
		reference.Add(WSSE, "Reference").Set("URI", "#"+tokenID).Set("ValueType", x509Token)
	case SubjectKeyID:
		identifier := reference.Add(WSSE, "KeyIdentifier").Set("EncodingType", base64Binary).Set("ValueType", x509SubjectKeyID)
		addBase64(identifier, subjectKeyID(certificate))
	case IssuerSerial:
		pair := reference.Add(DS, "X509Data").Add(DS, "X509IssuerSerial")
		pair.Add(DS, "X509IssuerName").AddText(xmltree.Legible(issuerName(certificate)))
		pair.Add(DS, "X509SerialNumber").AddText(certificate.SerialNumber.String())
	}
	return info
}

// issuerName keeps the order of the name's parts, which pkix.Name does not.
func issuerName(certificate *x509.Certificate) string {
	var name pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawIssuer, &name); err != nil {
		return certificate.Issuer.String()
	}
	return name.String()
}
