package ebms

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

// A Policy is the security that a message must have. The zero value demands none.
type Policy struct {
	// Signers, if there are any, demand a signature by one of them over the header, the Body and
	// every payload. Without any, a signature is checked only if its certificate comes with it,
	// and says nothing about the sender.
	Signers []*x509.Certificate
	// Keys are this side's own, of which the message names one.
	Keys []*wssec.KeyPair
	// Encrypted demands that every payload be encrypted.
	Encrypted bool
	// Now is when the signer's certificate must be valid. Zero means the present.
	Now time.Time
	// HeaderVerified, if set, is called once the ebMS header has met the policy, with the one of Signers that
	// signed it. The attachments that follow the envelope are read only if it returns nil.
	HeaderVerified func(signer *x509.Certificate) error
}

// Verify reads the rest of the message, decrypts it, and checks it against the policy. It is called
// once, for unsecured messages and signals too.
func (r *Received) Verify(ctx context.Context, policy Policy) error {
	return about(r.ID(), r.verify(ctx, policy))
}

func (r *Received) verify(ctx context.Context, policy Policy) error {
	// The header is authenticated first, so that a forgery costs neither storage nor a private key's work.
	signature, signer, err := r.authenticate(policy)
	if err == nil && policy.HeaderVerified != nil {
		err = policy.HeaderVerified(signer)
	}
	if err != nil {
		return err
	}
	if err := r.mime.rest(ctx); err != nil {
		return err
	}
	if err := r.findParts(); err != nil {
		return err
	}
	if err := r.decrypt(ctx, policy.Keys); err != nil {
		return err
	}
	for _, part := range r.parts() {
		if policy.Encrypted && !r.wasEncrypted(part) {
			return Errorf(PolicyNoncompliance, "the part %.100q is not encrypted", part.href)
		}
	}
	if signature != nil {
		for _, reference := range signature.References {
			if r.envelope.ids.Resolve(reference.URI) == r.envelope.messaging {
				continue
			}
			if err := r.checkReference(ctx, reference); err != nil {
				return err
			}
		}
		r.Signer, r.References = signer, signature.References
	}
	r.verified = true
	return nil
}

// authenticate returns the signature if it is good for the ebMS header and lists all else that it must.
func (r *Received) authenticate(policy Policy) (*wssec.Signature, *x509.Certificate, error) {
	signature, err := wssec.ReadSignature(r.envelope.security, r.envelope.ids)
	if err != nil {
		return nil, nil, signatureError(err)
	}
	var signer *x509.Certificate
	switch {
	case len(policy.Signers) > 0 && signature == nil:
		return nil, nil, errUnsigned()
	case len(policy.Signers) > 0:
		signer, err = policy.signerOf(signature)
	case signature == nil || signature.Key.Certificate == nil:
		return nil, nil, nil
	default:
		err = signature.Verify(signature.Key.Certificate)
	}
	if err != nil {
		return nil, nil, signatureError(err)
	}
	if err := r.checkCoverage(signature); err != nil {
		return nil, nil, err
	}
	return signature, signer, r.checkHeader(signature)
}

func (r *Received) checkHeader(signature *wssec.Signature) error {
	for _, reference := range signature.References {
		if r.envelope.ids.Resolve(reference.URI) == r.envelope.messaging {
			if err := reference.CheckElement(r.envelope.messaging); err != nil {
				return signatureError(err)
			}
		}
	}
	return nil
}

func (p Policy) signerOf(signature *wssec.Signature) (*x509.Certificate, error) {
	if p.Now.IsZero() {
		p.Now = time.Now()
	}
	signers, err := signature.Signers(p.Signers)
	for _, signer := range signers {
		if err = wssec.CheckCertificate(signer, p.Now); err == nil {
			return signer, nil
		}
	}
	return nil, err
}

// checkCoverage compares nodes, not names: a signed element that was moved aside covers nothing.
func (r *Received) checkCoverage(signature *wssec.Signature) error {
	for _, element := range []*xmltree.Element{r.envelope.messaging, r.envelope.body} {
		if !slices.ContainsFunc(signature.References, func(ref wssec.Reference) bool { return r.envelope.ids.Resolve(ref.URI) == element }) {
			return Errorf(PolicyNoncompliance, "the signature does not cover the envelope's %s", element.Local)
		}
	}
	for _, part := range r.parts() {
		if part.ContentID != "" && !slices.ContainsFunc(signature.References, func(ref wssec.Reference) bool {
			id, _ := wssec.ContentID(ref.URI)
			return id == part.ContentID
		}) {
			return Errorf(PolicyNoncompliance, "the signature does not cover the part %.100q", part.href)
		}
	}
	return nil
}

func (r *Received) checkReference(ctx context.Context, reference wssec.Reference) (err error) {
	if id, ok := wssec.ContentID(reference.URI); !ok {
		err = reference.CheckElement(r.envelope.ids.Resolve(reference.URI))
	} else if attached := r.mime.attachments[id]; attached == nil {
		return errMissingPart(reference.URI)
	} else {
		err = r.storage.withContent(ctx, attached.content, func(content io.Reader) error {
			return reference.CheckAttachment(attached.contentType, content)
		})
	}
	return signatureError(err)
}

func (r *Received) findParts() error {
	for _, part := range r.parts() {
		if !part.InBody && r.mime.attachments[part.ContentID] == nil {
			return errMissingPart(part.href)
		}
	}
	return nil
}

func errMissingPart(href string) error {
	return Errorf(ExternalPayloadError, "the part %.100q is not in the message", href)
}

func errUnsigned() error { return Errorf(PolicyNoncompliance, "the message is not signed") }

func signatureError(err error) error {
	if errors.Is(err, wssec.ErrNotAllowed) {
		return orCode(err, PolicyNoncompliance, "the signature")
	}
	return orCode(err, FailedAuthentication, "the signature")
}
