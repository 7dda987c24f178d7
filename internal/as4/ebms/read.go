package ebms

import (
	"context"
	"crypto/x509"
	"errors"
	"io"

	"github.com/relay/relay/internal/as4/wssec"
)

// ErrBareFault is in the cause of Read's error for a SOAP Fault that has no ebMS header, and so is that *Fault.
var ErrBareFault = errors.New("the other side sent no ebMS error")

func (f *Fault) Error() string { return ErrBareFault.Error() }
func (f *Fault) Unwrap() error { return ErrBareFault }

// Received is a message on its way in. Until Verify has passed, all that it says is only a claim.
type Received struct {
	Message
	// Envelope is the SOAP envelope as it came. That of a signed receipt is its evidence.
	Envelope []byte
	// Token is the message's user name and password, if any, for the caller to check.
	Token *wssec.UsernameToken

	// Signer is the one of Policy.Signers that signed the message. Verify sets it.
	Signer *x509.Certificate
	// References are those of the signature. Verify sets them once all have been checked.
	References []wssec.Reference

	envelope      *envelope
	mime          mimeReader
	storage       held
	bodyDecrypted bool
	verified      bool
}

// Read reads a message up to the end of its envelope, so that a stranger is refused before any
// attachment is stored. body must stay open until Verify has returned. Unless Read fails, the
// caller must Close the result.
func Read(ctx context.Context, contentType string, body io.Reader, storage Storage) (*Received, error) {
	r := &Received{storage: held{Storage: storage}}
	r.mime.storage = &r.storage
	if err := r.read(ctx, contentType, body); err != nil {
		r.Close()
		return nil, about(r.ID(), err)
	}
	return r, nil
}

func (r *Received) read(ctx context.Context, contentType string, body io.Reader) (err error) {
	if r.Envelope, err = r.mime.envelope(ctx, contentType, body); err != nil {
		return err
	}
	if r.envelope, err = readEnvelope(r.Envelope); err != nil {
		return err
	}
	if r.Message, err = r.envelope.message(); err != nil {
		return err
	}
	if r.Token, err = wssec.ReadUsernameToken(r.envelope.authorization); err == nil && r.Token == nil {
		r.Token, err = wssec.ReadUsernameToken(r.envelope.security)
	}
	return orCode(err, FailedAuthentication, "the UsernameToken")
}

// Signed reports whether the message claims to be signed.
func (r *Received) Signed() bool { return r.envelope.security.Child(wssec.DS, "Signature") != nil }

// Close releases the storage of the message's parts.
func (r *Received) Close() { r.storage.release() }

func (r *Received) parts() []Part {
	if r.User == nil {
		return nil
	}
	return r.User.Parts
}
