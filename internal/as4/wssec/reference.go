package wssec

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	_ "crypto/sha512" // for crypto.SHA384 and crypto.SHA512
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/relay/relay/internal/as4/xmltree"
)

const (
	more                = "http://www.w3.org/2001/04/xmldsig-more#"
	sha256Digest        = "http://www.w3.org/2001/04/xmlenc#sha256"
	attachmentTransform = swa + "Attachment-Content-Signature-Transform"
)

var digestMethods = map[string]crypto.Hash{
	sha256Digest:        crypto.SHA256,
	more + "sha384":     crypto.SHA384,
	xenc.URI + "sha512": crypto.SHA512,
}

// A Reference is the digest of one signed element or attachment.
type Reference struct {
	// URI is "#id" or "cid:id".
	URI       string
	Transform string
	// Prefixes are the transform's inclusive namespaces.
	Prefixes []string
	Method   string
	Digest   []byte
}

// Equal reports whether both state the same digest of the same thing.
func (r Reference) Equal(other Reference) bool {
	return r.URI == other.URI && r.Method == other.Method && bytes.Equal(r.Digest, other.Digest)
}

// ReadReference reads a ds:Reference, without judging its algorithms.
func ReadReference(e *xmltree.Element) (Reference, error) {
	transform, err := only(e.Child(DS, "Transforms"), DS, "Transform")
	if err != nil {
		return Reference{}, fmt.Errorf("more than one transform is %w", ErrNotAllowed)
	}
	digest, err := readBase64(e.Child(DS, "DigestValue"), "a digest")
	return Reference{
		URI:       e.Attr("URI"),
		Transform: transform.Attr("Algorithm"),
		Prefixes:  inclusivePrefixes(transform),
		Method:    e.Child(DS, "DigestMethod").Attr("Algorithm"),
		Digest:    digest,
	}, err
}

func inclusivePrefixes(method *xmltree.Element) []string {
	if list := strings.Fields(method.Child(exclusive, "InclusiveNamespaces").Attr("PrefixList")); len(list) > 0 {
		return list
	}
	return nil
}

// Write adds the reference to parent.
func (r Reference) Write(parent *xmltree.Element) {
	e := parent.Add(DS, "Reference").Set("URI", r.URI)
	transform := e.Add(DS, "Transforms").Add(DS, "Transform").Set("Algorithm", r.Transform)
	if len(r.Prefixes) > 0 {
		transform.Add(exclusive, "InclusiveNamespaces").Set("PrefixList", strings.Join(r.Prefixes, " "))
	}
	e.Add(DS, "DigestMethod").Set("Algorithm", r.Method)
	addBase64(e.Add(DS, "DigestValue"), r.Digest)
}

// DigestElement gives a finished element an id, and returns the reference to it.
func DigestElement(e *xmltree.Element, id string) Reference {
	digest := digestOf(e.SetIn(wsu, "Id", id), crypto.SHA256, nil)
	return Reference{URI: "#" + id, Transform: exclusive.URI, Method: sha256Digest, Digest: digest}
}

func digestOf(e *xmltree.Element, method crypto.Hash, prefixes []string) []byte {
	sum := method.New()
	_ = e.Canonicalize(sum, prefixes) // A hash takes everything.
	return sum.Sum(nil)
}

// DigestAttachment returns the reference to an attachment.
func DigestAttachment(contentID, contentType string, content io.Reader) (Reference, error) {
	sum := sha256.New()
	err := hashAttachment(sum, contentType, content)
	return Reference{URI: ContentURL(contentID), Transform: attachmentTransform, Method: sha256Digest, Digest: sum.Sum(nil)}, err
}

// allowed fails for a reference that could not be checked.
func (r Reference) allowed() error {
	_, attached := ContentID(r.URI)
	switch {
	case !attached && !strings.HasPrefix(r.URI, "#"):
		return notAllowed("reference", r.URI)
	case attached && r.Transform != attachmentTransform, !attached && r.Transform != exclusive.URI:
		return notAllowed("transform", r.Transform)
	case digestMethods[r.Method] == 0:
		return notAllowed("digest", r.Method)
	}
	return nil
}

// CheckElement fails unless e, which may be nil, has the reference's digest.
func (r Reference) CheckElement(e *xmltree.Element) error {
	if err := r.allowed(); err != nil {
		return err
	}
	if e == nil {
		return fmt.Errorf("there is no element %.100q", r.URI)
	}
	return r.compare(digestOf(e, digestMethods[r.Method], r.Prefixes))
}

// CheckAttachment fails unless the content has the reference's digest.
func (r Reference) CheckAttachment(contentType string, content io.Reader) error {
	if err := r.allowed(); err != nil {
		return err
	}
	sum := digestMethods[r.Method].New()
	if err := hashAttachment(sum, contentType, content); err != nil {
		return fmt.Errorf("%.100q: %w", r.URI, err)
	}
	return r.compare(sum.Sum(nil))
}

func (r Reference) compare(digest []byte) error {
	if !bytes.Equal(digest, r.Digest) {
		return fmt.Errorf("%.100q does not match its digest", r.URI)
	}
	return nil
}

// hashAttachment hashes XML in its canonical form, other text with CRLF line ends, and all else as it is.
func hashAttachment(sum hash.Hash, contentType string, content io.Reader) (err error) {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	kind, subtype, _ := strings.Cut(strings.TrimSpace(mediaType), "/")
	switch {
	case subtype == "xml" && (kind == "text" || kind == "application"),
		strings.HasSuffix(subtype, "+xml") && (kind == "application" || kind == "image"):
		err = xmltree.CanonicalizeDocument(sum, content)
	case kind == "text":
		_, err = io.Copy(&crlfWriter{out: sum}, content)
	default:
		_, err = io.Copy(sum, content)
	}
	return err
}

// crlfWriter turns every lone CR or LF into CRLF.
type crlfWriter struct {
	out     hash.Hash
	afterCR bool
}

var crlf = []byte("\r\n")

func (w *crlfWriter) Write(p []byte) (int, error) {
	start := 0
	for i, c := range p {
		if c == '\r' || c == '\n' {
			if w.out.Write(p[start:i]); c == '\r' || !w.afterCR {
				w.out.Write(crlf)
			}
			start = i + 1
		}
		w.afterCR = c == '\r'
	}
	w.out.Write(p[start:])
	return len(p), nil
}
