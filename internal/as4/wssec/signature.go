package wssec

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/as4/xmltree"
)

// MaxReferences is how many things one signature may cover.
const MaxReferences = 128

const rsaSHA256 = more + "rsa-sha256"

var signatureMethods = map[string]crypto.Hash{
	rsaSHA256:           crypto.SHA256,
	more + "rsa-sha384": crypto.SHA384,
	more + "rsa-sha512": crypto.SHA512,
}

// Sign appends a signature over the references to a Security header.
func Sign(header *xmltree.Element, references []Reference, signer *KeyPair, form KeyReference) error {
	keyInfo := form.keyInfo(header, signer.Certificate, "signer")
	signature := header.Add(DS, "Signature").Set("Id", "signature")
	info := signature.Add(DS, "SignedInfo")
	info.Add(DS, "CanonicalizationMethod").Set("Algorithm", exclusive.URI)
	info.Add(DS, "SignatureMethod").Set("Algorithm", rsaSHA256)
	for _, reference := range references {
		reference.Write(info)
	}
	value, err := rsa.SignPKCS1v15(nil, signer.Key, crypto.SHA256, digestOf(info, crypto.SHA256, nil))
	addBase64(signature.Add(DS, "SignatureValue"), value)
	signature.Append(keyInfo)
	return err
}

// A Signature vouches for its references once it is verified. Each of them must then be checked.
type Signature struct {
	Method     string
	Key        KeyName
	References []Reference

	// digest is that of SignedInfo, from which Method and References were read.
	digest, value []byte
}

// ReadSignature returns nil if the Security header, which may be nil, has no signature.
func ReadSignature(header *xmltree.Element, ids IDs) (*Signature, error) {
	e, err := only(header, DS, "Signature")
	if e == nil {
		return nil, err
	}
	info, err := only(e, DS, "SignedInfo")
	if info == nil {
		return nil, errors.Join(err, errors.New("it needs exactly one SignedInfo"))
	}
	s := &Signature{Method: info.Child(DS, "SignatureMethod").Attr("Algorithm")}
	canonicalization := info.Child(DS, "CanonicalizationMethod")
	if algorithm := canonicalization.Attr("Algorithm"); algorithm != exclusive.URI {
		return nil, notAllowed("canonicalisation", algorithm)
	}
	if signatureMethods[s.Method] == 0 {
		return nil, notAllowed("algorithm", s.Method)
	}
	for element := range info.All(DS, "Reference") {
		if err := s.addReference(element); err != nil {
			return nil, err
		}
	}
	s.value, _ = readBase64(e.Child(DS, "SignatureValue"), "") // What cannot be read does not verify.
	if s.Key, err = readKeyName(e, ids); err != nil {
		return nil, err
	}
	s.digest = digestOf(info, signatureMethods[s.Method], inclusivePrefixes(canonicalization))
	return s, nil
}

func (s *Signature) addReference(e *xmltree.Element) error {
	reference, err := ReadReference(e)
	switch {
	case err != nil:
		return err
	case len(s.References) == MaxReferences:
		return fmt.Errorf("more than %d references are %w", MaxReferences, ErrNotAllowed)
	case slices.ContainsFunc(s.References, func(r Reference) bool { return r.URI == reference.URI }):
		return notAllowed("repeated reference", reference.URI)
	}
	s.References = append(s.References, reference)
	return reference.allowed()
}

// Verify fails unless the certificate's key made the signature.
func (s *Signature) Verify(certificate *x509.Certificate) error {
	key, err := publicKey(certificate)
	if err != nil {
		return err
	}
	if err := rsa.VerifyPKCS1v15(key, signatureMethods[s.Method], s.digest, s.value); errors.Is(err, rsa.ErrVerification) {
		return errors.New("its value does not verify")
	} else if err != nil {
		return err
	}
	return nil
}

// Signers returns those of the trusted certificates that the signature names and verifies with, or
// an error if there are none. There are several if a certificate was renewed with the same key.
func (s *Signature) Signers(trusted []*x509.Certificate) (signers []*x509.Certificate, err error) {
	for _, certificate := range trusted {
		if s.Key.Matches(certificate) {
			if err = s.Verify(certificate); err == nil {
				signers = append(signers, certificate)
			}
		}
	}
	if signers != nil {
		return signers, nil
	}
	if err == nil {
		err = fmt.Errorf("its certificate, %s, is not the expected one", s.Key)
	}
	return nil, err
}
