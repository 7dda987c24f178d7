package envelope

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"io"
	"net/http"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// Digests are the sums that a Content-Digest field claims (RFC 9530). Their lengths tell their algorithms.
type Digests [][]byte

// ReadDigests reads the Content-Digest of a header or trailer. It passes over algorithms other
// than sha-256 and sha-512, as the standard allows.
func ReadDigests(h http.Header) (Digests, error) {
	var digests Digests
	for _, field := range h[ContentDigest] {
		for member := range strings.SplitSeq(field, ",") {
			member, _, _ = strings.Cut(member, ";")
			algorithm, value, _ := strings.Cut(strings.TrimSpace(member), "=")
			encoded, opened := strings.CutPrefix(value, ":")
			encoded, closed := strings.CutSuffix(encoded, ":")
			sum, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
			size := sumSize(algorithm)
			if !opened || !closed || err != nil || size != 0 && len(sum) != size {
				return nil, hop.Errorf(hop.InvalidRequest, "%s must have the form sha-256=:BASE64: or sha-512=:BASE64:, with both colons", ContentDigest)
			}
			if size != 0 {
				digests = append(digests, sum)
			}
		}
	}
	return digests, nil
}

func sumSize(algorithm string) int {
	switch strings.ToLower(algorithm) {
	case "sha-256", "sha256":
		return sha256.Size
	case "sha-512", "sha512":
		return sha512.Size
	}
	return 0
}

// Verify fails with hop.DigestMismatch unless p has every one of the sums.
func (d Digests) Verify(p link.Payload) (err error) {
	var long []byte
	for _, claimed := range d {
		short := p.Digest()
		algorithm, actual := "sha-256", short[:]
		if len(claimed) == sha512.Size {
			if long == nil {
				if long, err = sum512(p); err != nil {
					return err
				}
			}
			algorithm, actual = "sha-512", long
		}
		if !bytes.Equal(claimed, actual) {
			return hop.Errorf(hop.DigestMismatch, "the %d bytes that arrived have the digest %s=:%s:, which is not the one in %s",
				p.Size(), algorithm, base64.StdEncoding.EncodeToString(actual), ContentDigest)
		}
	}
	return nil
}

// sum512 reads the payload again, because a trailer names its algorithm only after the body.
func sum512(p link.Payload) ([]byte, error) {
	r, err := p.Open(0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	hash := sha512.New()
	_, err = io.Copy(hash, r)
	return hash.Sum(nil), err
}
