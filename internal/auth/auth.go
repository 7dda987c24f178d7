// Package auth tells who made an HTTP request, from a bearer token, Basic credentials or a client certificate.
package auth

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
)

// Credentials are the ways in which one name may prove itself. Any one of them is enough.
type Credentials struct {
	Tokens []string
	// Certificates are pinned: they count whoever signed them.
	Certificates []*x509.Certificate
	// Subjects are common or alternative names of certificates that the listener's client CA has verified.
	Subjects []string
}

// Tokens are looked up by hash, so the time that a look-up takes says nothing about a token.
type fingerprint = [sha256.Size]byte

// A Directory maps credentials to names. Those never change once it is in use. A nil Directory knows nobody.
type Directory struct {
	tokens       map[fingerprint]string
	certificates map[fingerprint]string
	subjects     map[string]string
	holdings     map[string]Holdings
	standings    map[string]standing
	// strangers is the standing of an open node's callers, who prove no name.
	strangers standing
	// authorities is the listener's client CA, if it has one.
	authorities *x509.CertPool
	// successor is set by a reload.
	successor atomic.Pointer[Directory]
}

// Holdings counts a name's credentials, and tells nothing else of them.
type Holdings struct {
	Tokens       int `json:"tokens"`
	Certificates int `json:"certificates"`
	Subjects     int `json:"subjects"`
}

// Holdings returns how many credentials of each kind a name has.
func (d *Directory) Holdings(name string) Holdings {
	if d == nil {
		return Holdings{}
	}
	return d.holdings[name]
}

// NewDirectory fails if a credential is empty, or if two names share one.
func NewDirectory(names map[string]Credentials) (*Directory, error) {
	d := &Directory{
		tokens: map[fingerprint]string{}, certificates: map[fingerprint]string{}, subjects: map[string]string{},
		holdings: map[string]Holdings{}, standings: map[string]standing{}, strangers: newStanding(),
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if err := d.add(name, names[name]); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (d *Directory) add(name string, c Credentials) error {
	d.holdings[name] = Holdings{len(c.Tokens), len(c.Certificates), len(c.Subjects)}
	d.standings[name] = newStanding()
	for _, token := range c.Tokens {
		if token == "" || token != strings.TrimSpace(token) {
			return fmt.Errorf("a token of %q is empty, or begins or ends with white space", name)
		}
		if err := claim(d.tokens, sha256.Sum256([]byte(token)), name, "a token"); err != nil {
			return err
		}
	}
	for _, certificate := range c.Certificates {
		if err := claim(d.certificates, sha256.Sum256(certificate.Raw), name, "a certificate"); err != nil {
			return err
		}
	}
	for _, subject := range c.Subjects {
		if subject == "" {
			return fmt.Errorf("a certificate subject of %q is empty", name)
		}
		if err := claim(d.subjects, subject, name, fmt.Sprintf("the certificate subject %q", subject)); err != nil {
			return err
		}
	}
	return nil
}

func claim[K comparable](owners map[K]string, credential K, name, what string) error {
	if owner, taken := owners[credential]; taken && owner != name {
		return fmt.Errorf("%q and %q share %s, so they could not be told apart", owner, name, what)
	}
	owners[credential] = name
	return nil
}

// Identify returns the name that r proves, or hop.Unauthenticated. A wrong Authorization header is
// refused even beside a good certificate. A certificate that names nobody, as a proxy's does, is passed over.
func (d *Directory) Identify(r *http.Request) (name string, err error) {
	if d == nil {
		d = &Directory{}
	}
	holder, certificateErr := d.byCertificate(r)
	switch values := r.Header["Authorization"]; len(values) {
	case 0:
		return holder, certificateErr
	case 1:
		name, err = d.byToken(r, values[0])
	default:
		err = refuse("the request has more than one Authorization header")
	}
	if err == nil && holder != "" && holder != name {
		return "", refuse("the token and the client certificate belong to different names")
	}
	return name, err
}

// HasBearer reports whether r carries a bearer token, which a browser never adds by itself.
func HasBearer(r *http.Request) bool {
	scheme, _, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer")
}

func (d *Directory) byToken(r *http.Request, authorization string) (string, error) {
	if scheme, token, _ := strings.Cut(authorization, " "); strings.EqualFold(scheme, "Bearer") {
		if name, known := d.tokens[sha256.Sum256([]byte(strings.TrimSpace(token)))]; known {
			return name, nil
		}
		return "", refuse("the bearer token is not known")
	}
	user, token, basic := r.BasicAuth()
	if !basic {
		return "", refuse(`Authorization must be "Bearer TOKEN", or Basic with name:token`)
	}
	if name, known := d.tokens[sha256.Sum256([]byte(token))]; known && name == user {
		return name, nil
	}
	return "", refuse("the name or the token is wrong")
}

var errAnonymous = refuse("send a bearer token, Basic credentials (name:token) or a client certificate")

func (d *Directory) byCertificate(r *http.Request) (string, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return "", errAnonymous
	}
	leaf := r.TLS.PeerCertificates[0]
	if isOutOfDate(leaf) {
		return "", refuse("the client certificate has expired or is not yet valid")
	}
	if name, pinned := d.certificates[sha256.Sum256(leaf.Raw)]; pinned {
		return name, nil
	}
	chain := slices.IndexFunc(r.TLS.VerifiedChains, d.hasAuthority)
	if chain < 0 {
		return "", refuse("the client certificate is neither pinned nor signed by the client CA")
	}
	holder := ""
	for _, subject := range subjectsOf(r.TLS.VerifiedChains[chain]) {
		if name, known := d.subjects[subject]; known {
			if holder != "" && holder != name {
				return "", refuse("the client certificate fits more than one name")
			}
			holder = name
		}
	}
	if holder == "" {
		return "", refuse("no subject of the client certificate is known and within its authority's name constraints")
	}
	return holder, nil
}

// hasAuthority rejects a chain through a pinned certificate. A listener may trust one so that its
// holder can connect, but that must not let the holder issue certificates in others' names.
func (d *Directory) hasAuthority(chain []*x509.Certificate) bool {
	return !slices.ContainsFunc(chain, func(c *x509.Certificate) bool {
		_, pinned := d.certificates[sha256.Sum256(c.Raw)]
		return pinned || isOutOfDate(c)
	})
}

// isOutOfDate is asked at every request. The handshake need not have checked a pinned certificate, and a connection can outlive any.
func isOutOfDate(c *x509.Certificate) bool {
	now := time.Now()
	return now.Before(c.NotBefore) || now.After(c.NotAfter)
}

func refuse(detail string) error { return &hop.Error{Code: hop.Unauthenticated, Detail: detail} }
