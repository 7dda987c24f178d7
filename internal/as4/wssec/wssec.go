// Package wssec is the part of WS-Security that AS4 uses: one detached RSA signature over elements
// and attachments, AES-GCM under a key sent with RSA-OAEP, and user name tokens. It checks what it
// is asked to; what a message must have signed or encrypted is for its caller to say.
package wssec

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/relay/relay/internal/as4/xmltree"
)

const (
	wss = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-"
	swa = "http://docs.oasis-open.org/wss/oasis-wss-SwAProfile-1.1#"

	base64Binary = wss + "soap-message-security-1.0#Base64Binary"
)

// The namespaces of the Security header and of signatures.
var (
	WSSE = xmltree.Namespace{Prefix: "wsse", URI: wss + "wssecurity-secext-1.0.xsd"}
	DS   = xmltree.Namespace{Prefix: "ds", URI: "http://www.w3.org/2000/09/xmldsig#"}

	wsu       = xmltree.Namespace{Prefix: "wsu", URI: wss + "wssecurity-utility-1.0.xsd"}
	wsse11    = xmltree.Namespace{Prefix: "wsse11", URI: "http://docs.oasis-open.org/wss/oasis-wss-wssecurity-secext-1.1.xsd"}
	xenc      = xmltree.Namespace{Prefix: "xenc", URI: "http://www.w3.org/2001/04/xmlenc#"}
	xenc11    = xmltree.Namespace{Prefix: "xenc11", URI: "http://www.w3.org/2009/xmlenc11#"}
	exclusive = xmltree.Namespace{Prefix: "ec", URI: "http://www.w3.org/2001/10/xml-exc-c14n#"}
)

// ErrNotAllowed is wrapped by the errors for an algorithm, transform or key that is outside the profile.
var ErrNotAllowed = errors.New("not allowed")

func notAllowed(what, value string) error {
	return fmt.Errorf("the %s %.100q is %w", what, value, ErrNotAllowed)
}

// ContentID returns the Content-ID that a cid: URL names.
func ContentID(uri string) (id string, ok bool) {
	if id, ok = strings.CutPrefix(uri, "cid:"); !ok {
		return "", false
	}
	if unescaped, err := url.PathUnescape(id); err == nil {
		id = unescaped
	}
	return id, true
}

// ContentURL is the reverse of ContentID. It escapes no more than it must, since some gateways undo no
// escapes. WSS4J would read a plus as a space.
func ContentURL(id string) string {
	escaped := []byte("cid:")
	for _, c := range []byte(id) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#%+<>?[\\]^`{|}", c) >= 0 {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// only returns the one child of that name, or nil if there is none.
func only(parent *xmltree.Element, space xmltree.Namespace, local string) (found *xmltree.Element, err error) {
	for child := range parent.All(space, local) {
		if found != nil {
			return nil, fmt.Errorf("%s has more than one %s", parent.Local, local)
		}
		found = child
	}
	return found, nil
}

func readBase64(e *xmltree.Element, what string) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(e.Text()), ""))
	if err != nil || len(data) == 0 {
		return nil, fmt.Errorf("%s is missing or not base64", what)
	}
	return data, nil
}

func addBase64(e *xmltree.Element, data []byte) { e.AddText(base64.StdEncoding.EncodeToString(data)) }
