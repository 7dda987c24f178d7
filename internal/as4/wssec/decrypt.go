package wssec

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/relay/relay/internal/as4/xmltree"
)

var (
	contentMethods = []string{xenc11.URI + "aes128-gcm", xenc11.URI + "aes192-gcm", xenc11.URI + "aes256-gcm"}
	maskMethods    = map[string]crypto.Hash{
		"":                        crypto.SHA1,
		xenc11.URI + "mgf1sha1":   crypto.SHA1,
		xenc11.URI + "mgf1sha256": crypto.SHA256,
		xenc11.URI + "mgf1sha384": crypto.SHA384,
		xenc11.URI + "mgf1sha512": crypto.SHA512,
	}
)

// Encryption is what a message says of its encrypted parts, which all share one key.
type Encryption struct {
	Recipient   KeyName
	Attachments []SealedAttachment
	// Body is the SOAP Body if its content is encrypted.
	Body *xmltree.Element

	wrapped []byte
	oaep    rsa.OAEPOptions
}

// A SealedAttachment has the content type that it had before encryption.
type SealedAttachment struct{ ContentID, ContentType string }

// ReadEncryption returns nil if nothing is encrypted. The Security header may be nil.
func ReadEncryption(header, body *xmltree.Element, ids IDs) (*Encryption, error) {
	e := &Encryption{}
	for data := range header.All(xenc, "EncryptedData") {
		if err := e.addAttachment(data); err != nil {
			return nil, err
		}
	}
	key, err := only(header, xenc, "EncryptedKey")
	if err != nil {
		return nil, err
	}
	if data := body.Child(xenc, "EncryptedData"); data != nil {
		// Anything beside it would pass for encrypted.
		if len(slices.Collect(body.Elements())) > 1 {
			return nil, fmt.Errorf("a Body that is only partly encrypted is %w", ErrNotAllowed)
		}
		if e.Body, err = body, checkContentMethod(data); err != nil {
			return nil, err
		}
	}
	if e.Body == nil && e.Attachments == nil {
		return nil, nil
	}
	if key == nil {
		return nil, errors.New("the Security header has no EncryptedKey")
	}
	if err := e.readKeyTransport(key.Child(xenc, "EncryptionMethod")); err != nil {
		return nil, err
	}
	if e.Recipient, err = readKeyName(key, ids); err != nil {
		return nil, err
	}
	e.wrapped, err = cipherValue(key)
	return e, err
}

// Seals reports whether an attachment is encrypted.
func (e *Encryption) Seals(contentID string) bool {
	return slices.ContainsFunc(e.Attachments, func(a SealedAttachment) bool { return a.ContentID == contentID })
}

func cipherValue(e *xmltree.Element) ([]byte, error) {
	return readBase64(e.Child(xenc, "CipherData").Child(xenc, "CipherValue"), "CipherValue")
}

func checkContentMethod(data *xmltree.Element) error {
	if method := data.Child(xenc, "EncryptionMethod").Attr("Algorithm"); !slices.Contains(contentMethods, method) {
		return notAllowed("algorithm", method)
	}
	return nil
}

func (e *Encryption) addAttachment(data *xmltree.Element) error {
	uri := data.Child(xenc, "CipherData").Child(xenc, "CipherReference").Attr("URI")
	id, attached := ContentID(uri)
	switch {
	case data.Attr("Type") != attachmentContent:
		return notAllowed("type", data.Attr("Type"))
	case !attached:
		return notAllowed("reference", uri)
	case len(e.Attachments) == MaxReferences:
		return fmt.Errorf("more than %d encrypted parts are %w", MaxReferences, ErrNotAllowed)
	case e.Seals(id):
		return notAllowed("repeated reference", uri)
	}
	e.Attachments = append(e.Attachments, SealedAttachment{id, data.Attr("MimeType")})
	return checkContentMethod(data)
}

// readKeyTransport allows SHA-1, the default for both of OAEP's hashes, where collisions do not matter.
func (e *Encryption) readKeyTransport(method *xmltree.Element) (err error) {
	var mask string
	switch algorithm := method.Attr("Algorithm"); algorithm {
	case xenc11.URI + "rsa-oaep":
		mask = method.Child(xenc11, "MGF").Attr("Algorithm")
	case xenc.URI + "rsa-oaep-mgf1p":
	default:
		return notAllowed("key transport", algorithm)
	}
	if e.oaep.MGFHash = maskMethods[mask]; e.oaep.MGFHash == 0 {
		return notAllowed("mask", mask)
	}
	sha1Digest := DS.URI + "sha1"
	if digest := cmp.Or(method.Child(DS, "DigestMethod").Attr("Algorithm"), sha1Digest); digest == sha1Digest {
		e.oaep.Hash = crypto.SHA1
	} else if e.oaep.Hash = digestMethods[digest]; e.oaep.Hash == 0 {
		return notAllowed("digest", digest)
	}
	if label := method.Child(xenc, "OAEPparams"); label.Value() != "" {
		e.oaep.Label, err = readBase64(label, "OAEPparams")
	}
	return err
}

// Unwrap decrypts the content key with the one of keys that the message names.
func (e *Encryption) Unwrap(keys []*KeyPair) (key *ContentKey, err error) {
	for _, pair := range keys {
		if e.Recipient.Matches(pair.Certificate) {
			if key, err = e.UnwrapWith(pair.Key); err == nil {
				return key, nil
			}
		}
	}
	if err == nil {
		err = fmt.Errorf("there is no key for %s", e.Recipient)
	}
	return nil, err
}

// UnwrapWith decrypts the content key, whichever certificate the message names.
func (e *Encryption) UnwrapWith(key *rsa.PrivateKey) (*ContentKey, error) {
	secret, err := key.Decrypt(nil, e.wrapped, &e.oaep)
	if err != nil {
		return nil, err
	}
	return NewContentKey(secret)
}

// OpenContent returns the plain content of Encryption.Body.
func (k *ContentKey) OpenContent(body *xmltree.Element) ([]byte, error) {
	sealed, err := cipherValue(body.Child(xenc, "EncryptedData"))
	if err != nil {
		return nil, err
	}
	plain, err := k.Open(bytes.NewReader(sealed), int64(len(sealed)))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(plain)
}
