package ebms_test

import (
	"crypto/x509"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
)

var keyReferences = []wssec.KeyReference{wssec.BinaryToken, wssec.SubjectKeyID, wssec.IssuerSerial}

// everyKind has a part for each rule of digesting.
func everyKind() []ebms.Part {
	return []ebms.Part{
		zipped(part("zipped@x", "application/xml; charset=utf-8", "<a>"+strings.Repeat("<b/>", 5000)+"</a>")),
		part("xml@x", "application/xml", "<?xml version='1.0'?>\n<?first ?><!-- c --><a xmlns:u='urn:u' z='1\n2' b=\"&#9;\">\r\n<c xmlns='urn:c'><d xmlns=''/></c><![CDATA[<é>]]></a><?last x?>\n"),
		part("text@x", "text/plain; charset=utf-8", "one\ntwo\r\nthree\rfour\n\r"),
		part("binary@x", "application/pdf", "\x00\xff\r\n--\n"),
		part("empty@x", "application/octet-stream", ""),
	}
}

func TestHeaderSurvivesTheWire(t *testing.T) {
	m := invoice()
	u := m.User
	u.RefTo, u.MPC, u.PMode, u.Agreement = "0@buyer", "urn:mpc", "pm", ebms.Typed{Type: "t", Value: "terms"}
	u.From.IDs = append(u.From.IDs, ebms.Typed{Value: "urn:also"})
	u.Properties = []ebms.Property{{Name: "originalSender", Type: "a\t\"b\"\n", Value: "<Ä & ]]> \r\n x"}}
	m.Signals = []ebms.Signal{
		{Info: ebms.Info{ID: "2@sender", Timestamp: noon}, Pull: &ebms.PullRequest{MPC: "urn:mpc"}},
		{Info: ebms.Info{ID: "3@sender", RefTo: "9@buyer", Timestamp: noon}, Errors: []*ebms.Error{
			{Code: ebms.EmptyChannel, Warning: true, RefTo: "9@buyer", Description: "nothing", Detail: "at all"},
		}},
	}
	m.Fault = &ebms.Fault{Code: "Sender", Reason: "why"}
	got := pack(t, m, signed()).accepted(t, mustBeSigned())
	if !reflect.DeepEqual(&got.Message, m) {
		t.Errorf("got %+v %+v\nwant %+v %+v", got.User, got.Signals, m.User, m.Signals)
	}
}

func TestPayloadsSurviveEveryProtection(t *testing.T) {
	parts := append(everyKind(), inBody(`<o:order xmlns:o="urn:o" xmlns:q="urn:q" id="1"><line id="1" type="q:x"></line></o:order>`))
	parts[3].Filename, parts[3].Properties = "März \"1\"\r\n.pdf", []ebms.Property{{Name: "kind", Value: "scan"}}
	check := func(name string, security ebms.Security, policy ebms.Policy) {
		t.Run(name, func(t *testing.T) {
			w := pack(t, invoice(parts...), security)
			if clear := strings.Contains(w.body, "three") || strings.Contains(w.body, "o:order"); clear != (security.Recipient == nil) {
				t.Errorf("payloads in the clear: %v", clear)
			}
			r := w.accepted(t, policy)
			wantPayloads(t, r, parts)
			if got := r.User.Parts[3]; got.Filename != parts[3].Filename || !slices.Equal(got.Properties, parts[3].Properties) {
				t.Errorf("got %+v", got)
			}
			if (r.Signer != nil) != (policy.Signers != nil) {
				t.Errorf("the signer is %v", r.Signer)
			}
		})
	}
	check("plain", ebms.Security{}, ebms.Policy{})
	check("signed", signed(), mustBeSigned())
	check("signed without need", signed(), ebms.Policy{})
	check("encrypted", ebms.Security{Recipient: receiver().Certificate}, ebms.Policy{Keys: []*wssec.KeyPair{receiver()}, Encrypted: true})
	for _, form := range keyReferences {
		security := sealed()
		security.KeyReference = form
		check(form.String(), security, mustBeSealed())
	}
}

func TestRetryHasTheSameDigests(t *testing.T) {
	m := invoice(append(everyKind(), zipped(part("", "text/csv", "a,b")))...)
	first, second := pack(t, m, sealed()), pack(t, m, sealed())
	if len(first.references) != 8 || !reflect.DeepEqual(first.references, second.references) {
		t.Errorf("first %v\nsecond %v", first.references, second.references)
	}
	if first.body == second.body {
		t.Error("encryption used the same key and IVs twice")
	}
	if first, second = pack(t, m, signed()), pack(t, m, signed()); first.body != second.body {
		t.Error("an unencrypted message differs between tries")
	}
}

func TestEitherCertificateServesDuringARollover(t *testing.T) {
	expired := as4test.Certify(sender().Key, "sender", noon.Add(-time.Hour))
	policy := ebms.Policy{
		Signers: []*x509.Certificate{expired.Certificate, stranger().Certificate, sender().Certificate},
		Keys:    []*wssec.KeyPair{stranger(), receiver()}, Encrypted: true, Now: noon,
	}
	for _, form := range keyReferences {
		for _, pair := range [][2]*wssec.KeyPair{{sender(), receiver()}, {stranger(), stranger()}} {
			security := ebms.Security{Signer: pair[0], Recipient: pair[1].Certificate, KeyReference: form}
			if r := pack(t, invoice(part("", "a/b", "x")), security).accepted(t, policy); r.Signer != pair[0].Certificate {
				t.Errorf("%s: the signer is %s", form, r.Signer.Subject)
			}
		}
	}
}

func TestReceiptProvesExactlyWhatWasSent(t *testing.T) {
	sent := pack(t, invoice(part("a@x", "a/b", "100")), sealed())
	other := pack(t, invoice(part("a@x", "a/b", "900")), sealed())
	got := sent.accepted(t, mustBeSealed())
	signal := func(receipt *ebms.Receipt) *ebms.Signal {
		m := receipt.Message(ebms.Info{ID: "r@buyer", RefTo: got.ID(), Timestamp: noon})
		return &pack(t, m, signed()).accepted(t, mustBeSigned()).Signals[0]
	}
	proof := signal(got.Receipt())
	if err := proof.CheckReceipt("1@sender", sent.references); err != nil {
		t.Error(err)
	}
	wantCode(t, proof.CheckReceipt("2@sender", sent.references), ebms.InvalidReceipt, "is for the message")
	wantCode(t, proof.CheckReceipt("1@sender", other.references), ebms.InvalidReceipt, "cid:a@x")
	wantCode(t, proof.CheckReceipt("1@sender", sent.references[:2]), ebms.InvalidReceipt, "was not sent")
	wantCode(t, signal(&ebms.Receipt{References: got.References[:2]}).CheckReceipt("1@sender", sent.references), ebms.InvalidReceipt, "cid:a@x")

	for _, wrapped := range []bool{false, true} {
		receipt := got.AwarenessReceipt()
		receipt.Wrapped = wrapped
		aware := signal(receipt)
		if err := aware.CheckReceipt("1@sender", nil); err != nil || aware.Receipt.Wrapped != wrapped {
			t.Errorf("%+v: %v", aware.Receipt, err)
		}
		wantCode(t, aware.CheckReceipt("1@sender", sent.references), ebms.InvalidReceipt, "does not repeat")
		aware.RefTo = "2@sender"
		wantCode(t, aware.CheckReceipt("2@sender", nil), ebms.InvalidReceipt, "a copy of")
	}
}

func pull() *ebms.Message {
	return &ebms.Message{Signals: []ebms.Signal{{Info: ebms.Info{ID: "p@buyer", Timestamp: noon}, Pull: &ebms.PullRequest{MPC: "urn:mpc"}}}}
}

func TestPullCarriesAPasswordDigest(t *testing.T) {
	security := signed()
	security.Token = wssec.NewUsernameToken("buyer", "sesame", noon)
	w := pack(t, pull(), security)
	token := w.accepted(t, mustBeSigned()).Token
	if token.Username != "buyer" || !token.Created.Equal(noon) || !token.HasPassword("sesame") || token.HasPassword("Sesame") || strings.Contains(w.body, "sesame") {
		t.Errorf("got %+v", token)
	}
}
