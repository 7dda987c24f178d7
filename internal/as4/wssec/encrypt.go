package wssec

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"io"

	"github.com/relay/relay/internal/as4/xmltree"
)

const (
	attachmentContent   = swa + "Attachment-Content-Only"
	ciphertextTransform = swa + "Attachment-Ciphertext-Transform"
	encryptedKeyToken   = "http://docs.oasis-open.org/wss/oasis-wss-soap-message-security-1.1#EncryptedKey"
	encryptedKeyID      = "content-key"
)

// An Encrypter encrypts parts for one recipient, and describes each in the Security header.
type Encrypter struct {
	key          *ContentKey
	header, list *xmltree.Element
	sealed       int
}

// NewEncrypter appends a fresh AES-128 key to the header, under RSA-OAEP with SHA-256 for both hashes.
func NewEncrypter(header *xmltree.Element, recipient *x509.Certificate, form KeyReference) (*Encrypter, error) {
	public, err := publicKey(recipient)
	if err != nil {
		return nil, err
	}
	secret := make([]byte, 16)
	rand.Read(secret)
	wrapped, err := rsa.EncryptOAEP(sha256.New(), rand.Reader, public, secret, nil)
	if err != nil {
		return nil, err
	}
	keyInfo := form.keyInfo(header, recipient, "recipient")
	e := header.Add(xenc, "EncryptedKey").Set("Id", encryptedKeyID)
	method := e.Add(xenc, "EncryptionMethod").Set("Algorithm", xenc11.URI+"rsa-oaep")
	method.Add(DS, "DigestMethod").Set("Algorithm", sha256Digest)
	method.Add(xenc11, "MGF").Set("Algorithm", xenc11.URI+"mgf1sha256")
	e.Append(keyInfo)
	addBase64(e.Add(xenc, "CipherData").Add(xenc, "CipherValue"), wrapped)
	key, err := NewContentKey(secret)
	return &Encrypter{key: key, header: header, list: e.Add(xenc, "ReferenceList")}, err
}

// SealAttachment returns the encryption of size bytes of content, which is Overhead longer.
func (e *Encrypter) SealAttachment(contentID, contentType string, content io.Reader, size int64) io.Reader {
	data := e.describe(e.header.Add(xenc, "EncryptedData").Set("Type", attachmentContent).Set("MimeType", contentType))
	data.Add(xenc, "CipherReference").Set("URI", ContentURL(contentID)).
		Add(xenc, "Transforms").Add(DS, "Transform").Set("Algorithm", ciphertextTransform)
	return e.key.seal(content, size)
}

// SealContent replaces the elements in body with their encryption.
func (e *Encrypter) SealContent(body *xmltree.Element) {
	var plain []byte
	for child := range body.Elements() {
		plain = append(plain, child.Marshal()...)
	}
	sealed, _ := io.ReadAll(e.key.seal(bytes.NewReader(plain), int64(len(plain)))) // It is in memory.
	body.Clear()
	addBase64(e.describe(body.Add(xenc, "EncryptedData").Set("Type", xenc.URI+"Content")).Add(xenc, "CipherValue"), sealed)
}

// describe ties an EncryptedData to the key, and returns its CipherData.
func (e *Encrypter) describe(data *xmltree.Element) *xmltree.Element {
	e.sealed++
	id := fmt.Sprintf("encrypted-%d", e.sealed)
	e.list.Add(xenc, "DataReference").Set("URI", "#"+id)
	data.Set("Id", id).Add(xenc, "EncryptionMethod").Set("Algorithm", xenc11.URI+"aes128-gcm")
	data.Add(DS, "KeyInfo").Add(WSSE, "SecurityTokenReference").SetIn(wsse11, "TokenType", encryptedKeyToken).
		Add(WSSE, "Reference").Set("URI", "#"+encryptedKeyID)
	return data.Add(xenc, "CipherData")
}
