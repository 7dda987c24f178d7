package ebms

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"time"

	"github.com/relay/relay/internal/as4/wssec"
)

// Means are what an inspection has to work with. All but the time may be missing.
type Means struct {
	// Certificate demands a signature by it. Otherwise the one in the message is used.
	Certificate *x509.Certificate
	// Key or ContentKey decrypts.
	Key        *rsa.PrivateKey
	ContentKey *wssec.ContentKey
	Now        time.Time
}

// An Inspection is what was found out about a message's security.
type Inspection struct {
	Signature *wssec.Signature
	// Certificate is what the signature's value was checked against, and Value the result.
	Certificate *x509.Certificate
	Value       error
	References  []CheckedReference
	Encryption  *wssec.Encryption
	Decrypted   bool
	Warnings    []string
	// Err is the first reason to refuse the message.
	Err error
}

// A CheckedReference is one reference of a signature.
type CheckedReference struct {
	wssec.Reference
	// Element is the name of the element that it refers to, if any.
	Element string
	// Err is nil if the digest matches. It is EBMS:0011 for a missing part, EBMS:0102 for what is
	// still encrypted, and otherwise EBMS:0101.
	Err error
}

// Inspect takes the place of Verify and Unpack for someone who wants a message explained. It trusts
// no one, and goes on after a fault as far as it can.
func (r *Received) Inspect(ctx context.Context, means Means) *Inspection {
	in := &inspector{Received: r, means: means}
	for _, signal := range r.Signals {
		if signal.Receipt != nil && signal.Receipt.unreadable {
			in.fail(Errorf(InvalidReceipt, "the receipt's NonRepudiationInformation holds something other than signature references"))
		}
	}
	in.checkSignature()
	in.fail(r.mime.rest(ctx))
	whole := in.checkParts()
	in.open(ctx)
	if in.Signature != nil {
		in.checkReferences(ctx)
	}
	if in.Err == nil && whole && (in.Encryption == nil || in.Decrypted) {
		in.fail(r.unpackAll(ctx))
	}
	return &in.Inspection
}

type inspector struct {
	*Received
	Inspection
	means Means
}

func (in *inspector) fail(err error) { in.Err = cmp.Or(in.Err, about(in.ID(), err)) }

func (in *inspector) warn(text string) { in.Warnings = append(in.Warnings, text) }

func (in *inspector) checkSignature() {
	var err error
	if in.Signature, err = wssec.ReadSignature(in.envelope.security, in.envelope.ids); in.Signature == nil {
		if in.fail(signatureError(err)); in.means.Certificate != nil {
			in.fail(errUnsigned())
		}
		return
	}
	if in.Certificate = cmp.Or(in.means.Certificate, in.Signature.Key.Certificate); in.Certificate == nil {
		in.Value = errors.New("the message does not carry its certificate, and none was given")
	} else {
		in.Value = in.Signature.Verify(in.Certificate)
		if err := wssec.CheckCertificate(in.Certificate, in.means.Now); err != nil {
			in.warn(err.Error())
		}
	}
	in.fail(signatureError(in.Value))
	in.fail(in.checkCoverage(in.Signature))
	in.fail(in.checkHeader(in.Signature))
}

// checkParts reports whether all parts are there. An unsigned envelope that was saved by itself is no fault.
func (in *inspector) checkParts() bool {
	err := in.findParts()
	if err != nil && in.mime.attachments == nil && !in.Signed() {
		in.warn("this is an envelope without its attachments")
	} else {
		in.fail(err)
	}
	return err == nil
}

func (in *inspector) open(ctx context.Context) {
	var err error
	if in.Encryption, err = in.readEncryption(); in.Encryption == nil {
		in.fail(err)
		return
	}
	key := in.means.ContentKey
	if key == nil && in.means.Key == nil {
		in.warn("the payloads are encrypted, and no key was given")
		return
	}
	if key == nil {
		if key, err = in.Encryption.UnwrapWith(in.means.Key); err != nil {
			in.fail(errDecryption(err))
			return
		}
	}
	err = in.decryptWith(ctx, in.Encryption, key)
	in.Decrypted = err == nil
	in.fail(err)
}

func (in *inspector) checkReferences(ctx context.Context) {
	for _, reference := range in.Signature.References {
		checked := CheckedReference{Reference: reference}
		if element := in.envelope.ids.Resolve(reference.URI); element != nil {
			checked.Element = element.Local
		}
		if in.stillSealed(reference.URI) {
			checked.Err = Errorf(FailedDecryption, "%.100q cannot be checked without the key that decrypts it", reference.URI)
		} else {
			checked.Err = in.checkReference(ctx, reference)
		}
		in.fail(checked.Err)
		in.Inspection.References = append(in.Inspection.References, checked)
	}
}

func (in *inspector) stillSealed(uri string) bool {
	if in.Encryption == nil {
		return false
	}
	id, attached := wssec.ContentID(uri)
	if !attached {
		return in.Encryption.Body != nil && !in.bodyDecrypted && in.envelope.ids.Resolve(uri) == in.envelope.body
	}
	part := in.mime.attachments[id]
	return part != nil && !part.decrypted && in.Encryption.Seals(id)
}
