package wssec

import (
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"time"

	"github.com/relay/relay/internal/as4/xmltree"
)

const (
	passwordDigest = wss + "username-token-profile-1.0#PasswordDigest"
	passwordText   = wss + "username-token-profile-1.0#PasswordText"
)

// A UsernameToken proves that its sender knows a password. It is not tied to its message, so the
// receiver must refuse one that is old or whose nonce it has seen.
type UsernameToken struct {
	Username string
	// Nonce and Created are always set in a token with a digest, and may be missing beside a plain password.
	Nonce   []byte
	Created time.Time

	created string
	// digest is nil if the password came as text.
	digest   []byte
	password string
}

// NewUsernameToken returns a token with a password digest and a fresh nonce.
func NewUsernameToken(username, password string, now time.Time) *UsernameToken {
	t := &UsernameToken{Username: username, Nonce: make([]byte, 16), Created: now, created: xmltree.FormatTime(now)}
	rand.Read(t.Nonce)
	t.digest = t.digestOf(password)
	return t
}

func (t *UsernameToken) digestOf(password string) []byte {
	sum := sha1.Sum([]byte(string(t.Nonce) + t.created + password))
	return sum[:]
}

// HasPassword reports, in constant time, whether the token was made with that password.
func (t *UsernameToken) HasPassword(password string) bool {
	if t.digest != nil {
		return subtle.ConstantTimeCompare(t.digest, t.digestOf(password)) == 1
	}
	got, want := sha256.Sum256([]byte(t.password)), sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// Write adds a token from NewUsernameToken to a Security header.
func (t *UsernameToken) Write(header *xmltree.Element) {
	e := header.Add(WSSE, "UsernameToken")
	e.Add(WSSE, "Username").AddText(xmltree.Legible(t.Username))
	addBase64(e.Add(WSSE, "Password").Set("Type", passwordDigest), t.digest)
	addBase64(e.Add(WSSE, "Nonce").Set("EncodingType", base64Binary), t.Nonce)
	e.Add(wsu, "Created").AddText(t.created)
}

// ReadUsernameToken returns nil if the Security header, which may be nil, has no token.
func ReadUsernameToken(header *xmltree.Element) (*UsernameToken, error) {
	e, err := only(header, WSSE, "UsernameToken")
	if e == nil {
		return nil, err
	}
	t := &UsernameToken{Username: e.Child(WSSE, "Username").Value(), created: e.Child(wsu, "Created").Value()}
	password, nonce := e.Child(WSSE, "Password"), e.Child(WSSE, "Nonce")
	switch kind := password.Attr("Type"); kind {
	case passwordDigest:
		if t.digest, err = readBase64(password, "the password digest"); err != nil {
			return nil, err
		}
	case passwordText, "":
		if t.password = password.Text(); t.password == "" {
			return nil, errors.New("it has no password")
		}
	default:
		return nil, notAllowed("kind of password", kind)
	}
	if nonce != nil || t.digest != nil {
		if t.Nonce, err = readBase64(nonce, "the nonce"); err != nil {
			return nil, err
		}
	}
	if t.created != "" || t.digest != nil {
		if t.Created, err = xmltree.ParseTime(t.created); err != nil {
			return nil, errors.New("Created is missing or not a date and time")
		}
	}
	return t, nil
}
