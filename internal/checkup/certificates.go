package checkup

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"
)

const (
	renewWithin  = 30 * 24 * time.Hour
	leastRSABits = 2048
	leastECBits  = 256
)

// Validity checks the dates of certificates that must all be valid.
func (r *Report) Validity(now time.Time, certificates ...*x509.Certificate) {
	before := len(r.Findings)
	for _, c := range certificates {
		switch until := c.NotAfter.Format(time.DateOnly); {
		case now.After(c.NotAfter):
			r.Fail("replace it, and reload", "%q expired on %s", c.Subject, until)
		case now.Before(c.NotBefore):
			r.Fail("set this machine's clock, or keep the old certificate until then", "%q is not valid before %s", c.Subject, c.NotBefore.Format(time.RFC3339))
		case c.NotAfter.Sub(now) < renewWithin:
			r.Warn("have it renewed, and reload", "%q expires on %s", c.Subject, until)
		}
	}
	if len(r.Findings) == before {
		first := slices.MinFunc(certificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		r.Pass("%q is valid until %s", certificates[0].Subject, first.NotAfter.Format(time.DateOnly))
	}
}

// Alternative checks a certificate of a list in which one must be valid, as while one replaces another.
func (r *Report) Alternative(now time.Time, certificate *x509.Certificate, list []*x509.Certificate) {
	valid := func(c *x509.Certificate) bool { return !now.Before(c.NotBefore) && !now.After(c.NotAfter) }
	if !valid(certificate) && slices.ContainsFunc(list, valid) {
		r.Warn("remove it, unless it is the next one", "%q is outside its dates, and another is used", certificate.Subject)
	} else {
		r.Validity(now, certificate)
	}
}

// Authorities checks a file of authorities.
func (r *Report) Authorities(now time.Time, authorities []*x509.Certificate) {
	r.Validity(now, BestAuthority(now, authorities))
}

// BestAuthority returns the one by which a file is judged, since a bundle often holds some that have expired.
func BestAuthority(now time.Time, authorities []*x509.Certificate) *x509.Certificate {
	started := slices.DeleteFunc(slices.Clone(authorities), func(c *x509.Certificate) bool { return now.Before(c.NotBefore) })
	if len(started) == 0 {
		started = authorities
	}
	return slices.MaxFunc(started, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

// Identity checks a chain that this node shows for a purpose, and its key, which the caller knows to match.
func (r *Report) Identity(now time.Time, chain []*x509.Certificate, keyPath string, purpose x509.ExtKeyUsage) {
	r.Validity(now, chain...)
	leaf := chain[0]
	if usages := leaf.ExtKeyUsage; len(usages) > 0 && !slices.Contains(usages, purpose) && !slices.Contains(usages, x509.ExtKeyUsageAny) {
		r.Fail("have one issued for that use", "its extended key usage lacks %s", purpose)
	}
	if purpose == x509.ExtKeyUsageServerAuth && len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
		r.Fail("have one issued with the names that clients dial", "it has no alternative name, and clients ignore the common name")
	}
	r.chain(chain)
	rsaKey, isRSA := leaf.PublicKey.(*rsa.PublicKey)
	ecKey, isEC := leaf.PublicKey.(*ecdsa.PublicKey)
	if isRSA && rsaKey.N.BitLen() < leastRSABits || isEC && ecKey.Params().BitSize < leastECBits {
		r.Warn("make a new key, of RSA-2048, P-256 or more", "its key is weak")
	}
	r.PrivateKey(keyPath)
}

// PrivateKey checks the file of a key that the caller knows to match its certificate.
func (r *Report) PrivateKey(keyPath string) {
	if info, err := os.Stat(keyPath); err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o004 != 0 {
		r.Warn("take that right away with chmod o-r", "every user may read its key, %s", keyPath)
	} else {
		r.Pass("its key matches")
	}
}

func (r *Report) chain(chain []*x509.Certificate) {
	for i, c := range chain[1:] {
		if chain[i].CheckSignatureFrom(c) != nil {
			r.Fail("put the certificate first, and after each the one that signed it", "%q is followed by %q, which did not sign it", chain[i].Subject, c.Subject)
			return
		}
	}
	last := chain[len(chain)-1]
	_, err := last.Verify(x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired: // already reported
	case err == nil:
		r.Pass("its chain leads to an authority that this system trusts")
	case bytes.Equal(last.RawIssuer, last.RawSubject):
		r.Pass("its chain ends in %q, which the other end must be told to trust", last.Subject)
	default:
		r.Warn("append the issuer's certificate to the file, unless the other end trusts that issuer itself",
			"its chain ends before %q, which this system does not trust", last.Issuer)
	}
}
