package ebms

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/relay/relay/internal/as4/wssec"
)

// decrypt replaces whatever is encrypted with its plain content.
func (r *Received) decrypt(ctx context.Context, keys []*wssec.KeyPair) error {
	encryption, err := r.readEncryption()
	if encryption == nil {
		return err
	}
	key, err := encryption.Unwrap(keys)
	if err != nil {
		return errDecryption(err)
	}
	return r.decryptWith(ctx, encryption, key)
}

func (r *Received) readEncryption() (*wssec.Encryption, error) {
	encryption, err := wssec.ReadEncryption(r.envelope.security, r.envelope.body, r.envelope.ids)
	if errors.Is(err, wssec.ErrNotAllowed) {
		return nil, orCode(err, PolicyNoncompliance, "the encryption")
	} else if err != nil {
		return nil, errDecryption(err)
	}
	return encryption, nil
}

func (r *Received) decryptWith(ctx context.Context, encryption *wssec.Encryption, key *wssec.ContentKey) error {
	for _, sealed := range encryption.Attachments {
		if err := r.decryptAttachment(ctx, sealed, key); err != nil {
			return err
		}
	}
	if encryption.Body == nil {
		return nil
	}
	plain, err := key.OpenContent(encryption.Body)
	if err != nil {
		return errDecryption(err)
	}
	if err := r.mime.keepXML(plain); err != nil {
		return err
	}
	if encryption.Body.SetContent(plain) != nil {
		// The parser's error would quote the plain content.
		return errDecryption(errors.New("the decrypted Body is not XML"))
	}
	r.bodyDecrypted = true
	if err := r.envelope.index(); err != nil {
		return errDecryption(err)
	}
	return nil
}

func (r *Received) decryptAttachment(ctx context.Context, sealed wssec.SealedAttachment, key *wssec.ContentKey) error {
	a := r.mime.attachments[sealed.ContentID]
	if a == nil {
		return errMissingPart(wssec.ContentURL(sealed.ContentID))
	}
	size := a.content.Size()
	err := r.storage.withContent(ctx, a.content, func(stored io.Reader) error {
		plain, err := key.Open(stored, size)
		if err != nil {
			return err
		}
		content, err := r.storage.keep(ctx, plain, size-wssec.Overhead)
		if err == nil {
			a.content, a.contentType, a.decrypted = content, cmp.Or(sealed.ContentType, a.contentType), true
		}
		return err
	})
	if errors.Is(err, wssec.ErrNotAuthentic) {
		return errDecryption(err)
	}
	return err
}

func (r *Received) wasEncrypted(part Part) bool {
	if part.InBody {
		return r.bodyDecrypted
	}
	return r.mime.attachments[part.ContentID].decrypted
}

// errDecryption tells the sender the same whatever went wrong, so that it learns nothing about a key.
func errDecryption(cause error) error {
	return Errorf(FailedDecryption, "the message cannot be decrypted").because(cause)
}
