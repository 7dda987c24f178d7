package relay

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/testkit"
)

func TestAS4ProblemsAreNamed(t *testing.T) {
	files := as4test.Files(t, as4test.Key("example"))
	names := strings.NewReplacer(
		"GATEWAY", fmt.Sprintf("as4: {id: me, keys: [{cert: %q, key: %q}]}\n", files.Cert, files.Key),
		"CERT", files.Cert, "ECDSA", testkit.NewAuthority(t).CertFile,
	)
	for text, want := range map[string]string{
		"parties: {a: {as4: {id: a}}}":                                                       "needs the top-level key as4",
		"as4: {keys: [{cert: CERT}]}":                                                        "needs either cert and key, or pkcs12",
		"as4: {id: me, keys: [{pkcs12: CERT}]}":                                              "holds no RSA private key",
		"as4: {id: me, addresses: {a: x, b: x}}":                                             "is already the address of a",
		"as4: {id: me}\nparties: {a: {as4: {id: a, certificate: CERT}}}":                     "as4.keys needs this gateway's key",
		"GATEWAYparties: {a: {as4: {id: a}}}":                                                "certificate: is missing",
		"GATEWAYparties: {a: {as4: {certificate: CERT}}}":                                    "cannot be a PartyId",
		"GATEWAYparties: {a: {as4: {id: a, certificate: ECDSA}}}":                            "is not allowed",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT, receipt: callback}}}":          "url: is missing",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT, password: p}}}":                "both username and password",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT, deliver_to: erp}}}":            "not among the party's may_send_to",
		"GATEWAYparties: {a: &a {as4: {id: a, certificate: CERT}}, b: *a}":                   "is already the id of the party a",
		"GATEWAYroutes: [{to: a, as4: {}}]":                                                  "is not a party with an as4 agreement",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT}}}\nroutes: [{to: a, as4: {}}]": "needs a channel from which a pulls, or a url",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT}}}\n" +
			"routes: [{to: a, as4: {channel: c}}, {to: b, as4: {party: a, channel: c}}]": "is already the channel of the route a",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT, url: 'https://a.example', pull: [c, d]}},\n" +
			"  'a:2': {as4: {id: b, certificate: CERT, url: 'https://b.example', pull: [c]}}}": "the source as4:a:2",
		"GATEWAYparties: {a: {as4: {id: a, certificate: CERT, url: 'https://a.example',\n" +
			"  pull: [default, 'http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/defaultMPC']}}}": "is listed twice",
	} {
		if _, got := loadText(t, names.Replace(text)); !strings.Contains(got, want) {
			t.Errorf("%s\ngave %q, want %q", text, got, want)
		}
	}
}

func TestAS4CredentialThatLetsOnePartyActAsAnotherIsRefused(t *testing.T) {
	pair := as4test.Key("example")
	files := as4test.Files(t, pair)
	names := strings.NewReplacer(
		"CERT", files.Cert, "OTHER", as4test.Files(t, as4test.Key("west")).Cert,
		"RENEWED", as4test.Files(t, as4test.Certify(pair.Key, "renewed", pair.Certificate.NotAfter)).Cert,
		"EXPIRED", as4test.Files(t, as4test.Certify(pair.Key, "expired", time.Now().Add(-time.Hour))).Cert,
		"PLAIN", "sign: false, encrypt: false", "LOGIN", "username: u, password: sesame", "PULL", "url: 'https://x.example', pull: [c]",
	)
	const sends, sameKey, samePassword = "may_send_to: erp,", "has the same key as the party b", "is also that of the party b"
	for _, c := range []struct{ partyA, a, b, routeA, want string }{
		{partyA: sends, a: "certificate: CERT", b: "certificate: CERT", want: sameKey},
		{partyA: sends, a: "certificate: CERT", b: "certificate: RENEWED", want: sameKey},
		{partyA: sends, a: "certificate: CERT", b: "certificate: EXPIRED", want: sameKey},
		{partyA: sends, a: "certificate: CERT", b: "certificate: OTHER, encrypt_for: CERT", want: sameKey},
		{partyA: sends, a: "certificate: CERT", b: "certificate: CERT, shared_credentials: true", want: sameKey},
		{a: "certificate: CERT", b: "certificate: CERT", routeA: "{to: a, as4: {channel: c}}", want: sameKey},
		{a: "certificate: CERT, url: 'https://a.example'", b: "certificate: CERT, url: 'https://b.example'", want: sameKey},
		{partyA: sends, a: "PLAIN, LOGIN", b: "PLAIN, LOGIN", want: samePassword},
		{partyA: sends, a: "PLAIN, LOGIN", b: "certificate: CERT, LOGIN, PULL", want: samePassword},

		{partyA: sends, a: "certificate: CERT, shared_credentials: true", b: "certificate: CERT"},
		{partyA: sends, a: "PLAIN, LOGIN, shared_credentials: true", b: "PLAIN, LOGIN"},
		{a: "certificate: CERT, url: 'https://x.example/a'", b: "certificate: CERT, url: 'https://x.example/b'"},
		{partyA: sends, a: "certificate: [OTHER, EXPIRED]", b: "certificate: CERT"},
		{partyA: sends, a: "certificate: OTHER, encrypt_for: CERT", b: "sign: false, certificate: CERT"},
		{partyA: sends, a: "certificate: OTHER, LOGIN, PULL", b: "certificate: CERT, LOGIN, PULL"},
		{a: "PLAIN, url: 'https://a.example'", b: "PLAIN, url: 'https://b.example'"},
	} {
		text := names.Replace(fmt.Sprintf("as4: {id: me, keys: [{cert: CERT, key: %q}]}\nroutes: [%s]\nparties: {a: {%s as4: {id: a, %s}}, b: {as4: {id: b, %s}}, erp: {token: the-token-of-the-erp}}",
			files.Key, c.routeA, c.partyA, c.a, c.b))
		if _, got := loadText(t, text); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v\ngave %q", c, got)
		}
	}
}

// Taking a party's last credential away must not be refused, since that is how it is locked out.
func TestAS4PartyThatMustCallAndHasNoCredentialIsWarnedOf(t *testing.T) {
	for _, text := range []string{
		"parties: {a: {as4: {id: a, sign: false, encrypt: false}}}\nroutes: [{to: a, as4: {channel: c}}]",
		"parties: {a: {as4: {id: a, sign: false, encrypt: false, url: 'https://a.example', receipt: callback}}}",
	} {
		config, problems := loadText(t, "as4: {id: me}\n"+text)
		if got := fmt.Sprint(newPlan(config, zerolog.Nop()).report.Warnings); !strings.Contains(got, "none of its requests") {
			t.Errorf("%s\ngave %q and %q", text, problems, got)
		}
	}
}

func TestReloadAddsAnAS4PartnerAndKeepsItsBacklogThroughANewKey(t *testing.T) {
	pair := as4test.Key("example")
	files, bundle := as4test.Files(t, pair), filepath.Join(t.TempDir(), "own.p12")
	encoded, err := pkcs12.Modern.Encode(pair.Key, pair.Certificate, nil, "sesame")
	if err == nil {
		err = os.WriteFile(bundle, encoded, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	gateway := func(own, other, key, url, route string) string {
		return fmt.Sprintf(`
as4: {id: %s, keys: [%s]}
parties:
  erp: {token: the-token-of-the-erp, may_send_to: "*"}
  %s: {may_send_to: erp, as4: {id: %[3]s, certificate: %q, url: %q, deliver_to: erp}}
routes: [%s]`, own, key, other, files.Cert, url+"/as4", route)
	}
	pem, nowhere := fmt.Sprintf("{cert: %q, key: %q}", files.Cert, files.Key), "http://"+testkit.Address(t)
	east, west := serveFile(t, "parties: {erp: {token: the-token-of-the-erp}}"), serveFile(t, "parties: {erp: {token: the-token-of-the-erp}}")
	east.become(gateway("east", "west", pem, nowhere, "{to: west, as4: {}}"))
	west.become(gateway("west", "east", pem, nowhere, "{to: erp, mailbox: {}}"))
	send := func(wait string) string {
		return east.post(t, "/v1/to/west?id=1", "tea", 202, "Authorization", "Bearer the-token-of-the-erp", "Relay-Wait", wait)
	}
	send("stored")
	east.become(gateway("east", "west", fmt.Sprintf("{pkcs12: %q, password: sesame}", bundle), west.url, "{to: west, as4: {}}"))
	if status := send("delivered"); !strings.Contains(status, `"state":"delivered"`) {
		t.Errorf("the status is %s", status)
	}
}
