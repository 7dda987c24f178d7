//go:build real

package ebms_test

import (
	"cmp"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
)

// A capture is what must become of a message from another product.
type capture struct {
	certificate, contentKey string
	// summary is what the message holds and what its signature's references come to.
	summary string
	// inspected and received are the refusals of Inspect, and of a receiver that has no key and trusts the signer.
	inspected, received ebms.Code
}

var captures = map[string]capture{
	"valid/user-signed-gzip-2parts.mime":            {certificate: "AccessPointB.cer", summary: "user 296454 206 signed Body Messaging part part"},
	"valid/user-signed-encrypted-issuerserial.mime": {"AccessPointA.cer", "c96ec31729a9edb7d0b0fa7ab25b91b0", "user 296454 206 signed Body Messaging part part", "", ebms.FailedDecryption},
	"valid/user-encrypted-gzip-oaep11.mime":         {"", "86b9ba79809702539b870e7fd0f6d276", "user 290161 86", "", ebms.FailedDecryption},
	"valid/pull-signed.xml":                         {summary: "pull http://example.holodeckb2b.org/mpc/2 signed Body Messaging"},
	"valid/pull-usernametoken.xml":                  {summary: "pull " + ebms.DefaultMPC + " token AccessPointA"},
	"valid/receipt-nrr-phase4.http":                 {summary: "receipt of 3 signed Body Messaging"},
	"valid/receipt-nrr-holodeck.http":               {summary: "receipt of 3 signed Body Messaging"},
	"valid/receipt-multihop-unsigned.xml":           {summary: "receipt of 3 routed Send.response"},
	"valid/user-unsigned-xml-attachment.mime":       {summary: "user 2775"},
	"valid/error-with-fault.xml":                    {summary: "EBMS:0103 fault Receiver"},
	"valid/user-soap11.xml":                         {summary: "user ?", received: ebms.ExternalPayloadError},
	"valid/bundle-soap11.xml":                       {summary: "user ? EBMS:0001 EBMS:0101 pull http://msh.example.com/mpc123", received: ebms.ExternalPayloadError},
	"valid/oasis-user-unsigned.xml":                 {summary: "user ?", received: ebms.ExternalPayloadError},
	"valid/oasis-receipt-awareness.xml":             {summary: "receipt with copy"},

	"partial/user-peppol-phase4-2026.mime": {"", "", "user ? signed Body Messaging part=EBMS:0102", ebms.FailedDecryption, ebms.FailedDecryption},
	"partial/user-rssbus.mime":             {"", "", "user ? signed Body Messaging part=EBMS:0102", ebms.FailedDecryption, ebms.FailedDecryption},
	"partial/user-as4net.mime":             {"", "", "user ? ? signed Body Messaging part=EBMS:0102 part=EBMS:0102", ebms.FailedDecryption, ebms.FailedDecryption},
	"partial/envelope-flame.xml":           {"", "", "user ? ? signed Body Messaging part=EBMS:0011 part=EBMS:0011", ebms.ExternalPayloadError, ebms.ExternalPayloadError},
	"partial/envelope-domibus-pkipath.xml": {"", "", "user ? unverified Body Messaging=EBMS:0101 part=EBMS:0011", ebms.FailedAuthentication, ebms.FailedAuthentication},
	"partial/oasis-user-multihop.xml":      {"", "", "user ?", ebms.PolicyNoncompliance, ebms.PolicyNoncompliance},
	"partial/oasis-receipt-multihop.xml":   {summary: "receipt of 4 routed ProcessPurchaseOrder.receipt"},

	"invalid/receipt-prefix-rewritten.http":   {"", "", "receipt of 3 signed Body Messaging=EBMS:0101", ebms.FailedAuthentication, ebms.FailedAuthentication},
	"invalid/pull-bad-signature.xml":          {"", "", "pull http://example.holodeckb2b.org/mpc/2 unverified Body Messaging", ebms.FailedAuthentication, ebms.FailedAuthentication},
	"invalid/receipt-wrong-reference-ns.mime": {"", "", "receipt unverified Body Messaging", ebms.InvalidReceipt, ""},
	"invalid/user-unknown-compression.mime":   {"", "", "user ?", ebms.ValueInconsistent, ebms.ValueInconsistent},
	"invalid/user-bad-gzip.mime":              {"", "", "user ?", ebms.DecompressionFailure, ebms.DecompressionFailure},
	"invalid/user-no-partyid.xml":             {inspected: ebms.InvalidHeader, received: ebms.InvalidHeader},
	"invalid/user-no-messageid.xml":           {inspected: ebms.InvalidHeader, received: ebms.InvalidHeader},
	"invalid/empty-messaging.xml":             {inspected: ebms.InvalidHeader, received: ebms.InvalidHeader},
	"invalid/no-messaging.xml":                {inspected: ebms.InvalidHeader, received: ebms.InvalidHeader},
}

func TestCapturesOfOtherProducts(t *testing.T) {
	folder := as4test.Captures(t)
	for _, kind := range []string{"valid", "partial", "invalid"} {
		files, _ := filepath.Glob(filepath.Join(folder, kind, "*"))
		for _, file := range files {
			if _, known := captures[kind+"/"+filepath.Base(file)]; !known {
				t.Errorf("nothing is expected of %s", file)
			}
		}
	}
	for name, want := range captures {
		t.Run(name, func(t *testing.T) {
			r, err := readCapture(t, name)
			if err != nil {
				if codeOf(err) != want.inspected || want.summary != "" {
					t.Errorf("got %v, want %+v", err, want)
				}
				return
			}
			in := r.Inspect(t.Context(), want.means(t))
			if got := summarise(r, in); got != want.summary || codeOf(in.Err) != want.inspected {
				t.Errorf("got %q and %v, want %q and %q", got, in.Err, want.summary, want.inspected)
			}
			var policy ebms.Policy
			if in.Certificate != nil {
				policy = ebms.Policy{Signers: []*x509.Certificate{in.Certificate}, Now: in.Certificate.NotBefore}
			}
			r, _ = readCapture(t, name)
			if err = r.Verify(t.Context(), policy); err == nil {
				err = r.Unpack(t.Context())
			}
			if codeOf(err) != want.received {
				t.Errorf("a receiver says %v, want %q", err, want.received)
			}
		})
	}
}

func TestCapturedReceiptsAndRefusals(t *testing.T) {
	read := func(name string) *ebms.Received {
		r, err := readCapture(t, name)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	user := read("valid/oasis-user-unsigned.xml")
	if err := read("valid/oasis-receipt-awareness.xml").Signals[0].CheckReceipt(user.ID(), nil); err != nil {
		t.Error(err)
	}
	empty := read("invalid/receipt-wrong-reference-ns.mime").Signals[0]
	wantCode(t, empty.CheckReceipt(empty.RefTo, pack(t, invoice(), signed()).references), ebms.InvalidReceipt, "does not repeat")
	wantCode(t, read("valid/user-encrypted-gzip-oaep11.mime").Verify(t.Context(), mustBeSealed()), ebms.PolicyNoncompliance, "not signed")
	if _, err := readCapture(t, "invalid/user-no-messageid.xml"); ebms.AsError(err).RefTo != "" {
		t.Errorf("%v refers to a message", err)
	}
}

func readCapture(t *testing.T, name string) (*ebms.Received, error) {
	return ebms.ReadCapture(t.Context(), readCaptureFile(t, name), ebms.Storage{})
}

func readCaptureFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(as4test.Captures(t), name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func (c capture) means(t *testing.T) ebms.Means {
	means := ebms.Means{Now: time.Now()}
	var err error
	if c.certificate != "" {
		if means.Certificate, err = wssec.ParseCertificate(readCaptureFile(t, "certs/"+c.certificate)); err != nil {
			t.Fatal(err)
		}
	}
	if key, _ := hex.DecodeString(c.contentKey); len(key) > 0 {
		if means.ContentKey, err = wssec.NewContentKey(key); err != nil {
			t.Fatal(err)
		}
	}
	return means
}

func summarise(r *ebms.Received, in *ebms.Inspection) string {
	var words []string
	say := func(format string, args ...any) { words = append(words, fmt.Sprintf(format, args...)) }
	if r.User != nil {
		say("user")
		for _, p := range r.User.Parts {
			if p.Payload == nil {
				say("?")
			} else {
				say("%d", p.Payload.Size())
			}
		}
	}
	for _, s := range r.Signals {
		switch {
		case s.Pull != nil:
			say("pull %s", s.Pull.MPC)
		case s.Receipt != nil && s.Receipt.References != nil:
			say("receipt of %d", len(s.Receipt.References))
		case s.Receipt != nil && s.Receipt.UserMessage != nil:
			say("receipt with copy")
		case s.Receipt != nil:
			say("receipt")
		}
		for _, e := range s.Errors {
			say("%s", e.Code)
		}
	}
	if r.Routing != nil {
		say("routed %s", r.Routing.Action)
	}
	if r.Fault != nil {
		say("fault %s", r.Fault.Code)
	}
	if r.Token != nil {
		say("token %s", r.Token.Username)
	}
	if in.Signature != nil {
		say("%s", map[bool]string{true: "signed", false: "unverified"}[in.Value == nil])
	}
	references := len(words)
	for _, reference := range in.References {
		say("%s", strings.TrimSuffix(cmp.Or(reference.Element, "part")+"="+string(codeOf(reference.Err)), "="))
	}
	slices.Sort(words[references:])
	return strings.Join(words, " ")
}
