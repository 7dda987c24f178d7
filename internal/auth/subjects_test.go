package auth

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/url"
	"testing"
	"time"
)

func TestAuthorityVouchesOnlyWithinItsNamesAndDates(t *testing.T) {
	directory, err := NewDirectory(map[string]Credentials{
		"acme":   {Subjects: []string{"edi.acme.example", "Acme Ltd"}},
		"globex": {Subjects: []string{"globex.example", "EDI.globex.example", "spiffe://globex.example/edi", "edi@globex.example"}},
		"other":  {Subjects: []string{"notglobex.example"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	type certificate = x509.Certificate
	named := func(name string) certificate { return certificate{Subject: pkix.Name{CommonName: name}} }
	uri := func(text string) certificate {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		return certificate{URIs: []*url.URL{u}}
	}
	onlyGlobex := certificate{PermittedDNSDomains: []string{"globex.example"}}
	belowGlobex := certificate{PermittedDNSDomains: []string{".globex.example"}}
	notAcme := certificate{ExcludedDNSDomains: []string{"acme.example"}}
	for name, c := range map[string]struct {
		authority, leaf certificate
		want            string
	}{
		"no constraints":          {certificate{}, named("Acme Ltd"), "acme"},
		"the permitted domain":    {onlyGlobex, named("globex.example"), "globex"},
		"below it":                {belowGlobex, named("EDI.globex.example"), "globex"},
		"not below it":            {belowGlobex, named("globex.example"), ""},
		"another domain":          {onlyGlobex, named("edi.acme.example"), ""},
		"a domain that ends so":   {onlyGlobex, named("notglobex.example"), ""},
		"no domain":               {onlyGlobex, named("Acme Ltd"), ""},
		"an excluded domain":      {notAcme, named("edi.acme.example"), ""},
		"not excluded":            {notAcme, named("globex.example"), "globex"},
		"only mail is permitted":  {certificate{PermittedEmailAddresses: []string{"globex.example"}}, named("edi.acme.example"), ""},
		"a URI":                   {onlyGlobex, uri("spiffe://globex.example/edi"), "globex"},
		"a mail address":          {onlyGlobex, certificate{EmailAddresses: []string{"edi@globex.example"}}, "globex"},
		"a domain given as a URI": {onlyGlobex, uri("edi.acme.example"), ""},
		"a domain given as mail":  {onlyGlobex, certificate{EmailAddresses: []string{"edi.acme.example"}}, ""},
		"expired since":           {certificate{NotAfter: time.Now().Add(-time.Minute)}, named("Acme Ltd"), ""},
	} {
		c.leaf.NotAfter = time.Now().Add(time.Hour)
		if c.authority.NotAfter.IsZero() {
			c.authority.NotAfter = c.leaf.NotAfter
		}
		chain := []*certificate{&c.leaf, &c.authority}
		state := &tls.ConnectionState{PeerCertificates: chain, VerifiedChains: [][]*certificate{chain}}
		if got, _ := directory.Identify(&http.Request{TLS: state}); got != c.want {
			t.Errorf("%s: taken for %q, want %q", name, got, c.want)
		}
	}
}
