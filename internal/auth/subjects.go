package auth

import (
	"crypto/x509"
	"slices"
	"strings"
)

// subjectsOf returns the names for which a verified chain vouches. Verifying holds each alternative name against
// the constraints of its own kind only, so a name must not pass for one of another kind.
func subjectsOf(chain []*x509.Certificate) []string {
	leaf := chain[0]
	subjects := slices.Clone(leaf.DNSNames)
	name := leaf.Subject.CommonName
	if !slices.ContainsFunc(chain[1:], func(authority *x509.Certificate) bool { return forbidsCommonName(authority, name) }) {
		subjects = append(subjects, name)
	}
	for _, address := range leaf.EmailAddresses {
		if strings.Contains(address, "@") {
			subjects = append(subjects, address)
		}
	}
	for _, uri := range leaf.URIs {
		if uri.IsAbs() {
			subjects = append(subjects, uri.String())
		}
	}
	for _, address := range leaf.IPAddresses {
		subjects = append(subjects, address.String())
	}
	return subjects
}

// forbidsCommonName holds a common name, which verifying passes over, against an authority's constraints as a domain name.
func forbidsCommonName(authority *x509.Certificate, name string) bool {
	covers := func(domain string) bool {
		// With a leading dot, a constraint means only the names below the domain.
		return strings.EqualFold(name, domain) || strings.HasSuffix(strings.ToLower(name), "."+strings.ToLower(strings.TrimPrefix(domain, ".")))
	}
	if slices.ContainsFunc(authority.ExcludedDNSDomains, covers) {
		return true
	}
	permitted := len(authority.PermittedDNSDomains) + len(authority.PermittedEmailAddresses) + len(authority.PermittedURIDomains) + len(authority.PermittedIPRanges)
	return permitted > 0 && !slices.ContainsFunc(authority.PermittedDNSDomains, covers)
}
