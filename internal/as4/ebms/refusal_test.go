package ebms_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
)

// between returns the first stretch of the message from start to end, with both.
func (w wire) between(t testing.TB, start, end string) string {
	t.Helper()
	_, rest, found := strings.Cut(w.body, start)
	inner, _, ended := strings.Cut(rest, end)
	if !found || !ended {
		t.Fatalf("the message has no %s…%s", start, end)
	}
	return start + inner + end
}

func (w wire) withParts(t testing.TB, change func([]as4test.Part) []as4test.Part) wire {
	m := w.split(t)
	m.Parts = change(m.Parts)
	return join(m)
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	w := pack(t, invoice(part("a@x", "a/b", "first"), zipped(part("b@x", "a/b", "second"))), ebms.Security{})
	messaging := w.between(t, "<eb:Messaging", "</eb:Messaging>")
	gzipPart := func(content []byte) wire {
		return w.withParts(t, func(p []as4test.Part) []as4test.Part { p[1].Content = content; return p })
	}
	zip := gzipped([]byte("second"))
	for _, c := range []struct {
		wire wire
		code ebms.Code
		text string
	}{
		{w.with(t, "<env:Envelope", `<!DOCTYPE x [<!ENTITY e "e">]><env:Envelope`), ebms.InvalidHeader, "DTD"},
		{w.with(t, "<env:Body>", "<env:Body>"+strings.Repeat("<a>", 10_000)), ebms.InvalidHeader, "nested"},
		{w.with(t, "<env:Body>", "<env:Body>"+strings.Repeat(" ", ebms.MaxEnvelope)), ebms.InvalidHeader, "larger than"},
		{w.with(t, "<env:Body>", "<env:Body/><env:Body>"), ebms.InvalidHeader, "unexpected Body"},
		{w.with(t, "<env:Header>", "<env:Header/><env:Header>"), ebms.InvalidHeader, "unexpected Header"},
		{w.with(t, "<env:Body></env:Body>", ""), ebms.InvalidHeader, "no Body"},
		{w.with(t, messaging, messaging+messaging), ebms.InvalidHeader, "two Messaging"},
		{w.with(t, messaging, ""), ebms.InvalidHeader, "no ebMS"},
		{w.with(t, messaging, messaging+`<x env:mustUnderstand="1"/>`), ebms.FeatureNotSupported, "must be understood"},
		{w.with(t, "<eb:Action>", "<eb:Action>Credit</eb:Action><eb:Action>"), ebms.InvalidHeader, "more than one Action"},
		{w.with(t, "</eb:UserMessage>", "</eb:UserMessage><eb:UserMessage/>"), ebms.InvalidHeader, "more than one UserMessage"},
		{w.with(t, "2026-03-04T", "March 4, "), ebms.InvalidHeader, "Timestamp"},
		{w.with(t, "1@sender", strings.Repeat("1", ebms.MaxID+1)), ebms.InvalidHeader, "longer than"},
		{w.with(t, "cid:b@x", "cid:a%40x"), ebms.InvalidHeader, "twice"},
		{w.with(t, "cid:b@x", "cid:c@x"), ebms.ExternalPayloadError, "cid:c@x"},
		{w.with(t, "cid:a@x", "https://payload.invalid/"), ebms.ExternalPayloadError, "payload.invalid"},
		{w.with(t, "cid:a@x", "#h").with(t, "<env:Header>", `<env:Header id="h">`), ebms.ExternalPayloadError, "#h"},
		{w.with(t, ` href="cid:a@x"`, ""), ebms.ValueInconsistent, "holds 0 elements"},
		{w.with(t, ">application/gzip<", ">application/zip<"), ebms.ValueInconsistent, "CompressionType"},
		{w.with(t, "<b@x>", "<a@x>"), ebms.MimeInconsistency, "two parts"},
		{w.with(t, "binary\r\nContent-ID", "rot13\r\nContent-ID"), ebms.MimeInconsistency, "rot13"},
		{w.with(t, "binary\r\nContent-ID", "base64\r\nContent-ID"), ebms.MimeInconsistency, "MIME"},
		{w.with(t, "Content-ID", strings.Repeat("X: y\r\n", ebms.MaxPartHeaders/4)+"Content-ID"), ebms.MimeInconsistency, "headers"},
		{wire{contentType: w.contentType, body: w.body[:len(w.body)-10]}, ebms.MimeInconsistency, "EOF"},
		{wire{contentType: w.contentType + `; start="<none>"`, body: w.body}, ebms.MimeInconsistency, "no part is the envelope"},
		{wire{contentType: "multipart/related", body: w.body}, ebms.MimeInconsistency, "boundary"},
		{wire{contentType: "text/html", body: "<html/>"}, ebms.MimeInconsistency, "text/html"},
		{wire{contentType: "text/xml", body: "<html/>"}, ebms.InvalidHeader, "not a SOAP envelope"},
		{w.withParts(t, func(p []as4test.Part) []as4test.Part {
			for i := range ebms.MaxParts {
				p = append(p, as4test.Part{ID: fmt.Sprint(i)})
			}
			return p
		}), ebms.MimeInconsistency, "more than 100"},
		{gzipPart(nil), ebms.DecompressionFailure, "EOF"},
		{gzipPart(zip[:len(zip)-3]), ebms.DecompressionFailure, "EOF"},
		{gzipPart(append(zip[:len(zip)-8:len(zip)-8], "checksum"...)), ebms.DecompressionFailure, "checksum"},
	} {
		c.wire.refused(t, ebms.Policy{}, c.code, c.text)
	}
}

func TestWhatGatewaysSendIsAccepted(t *testing.T) {
	parts := []ebms.Part{part("a@x", "a/b", "first")}
	w := pack(t, invoice(parts...), ebms.Security{})
	boundary := w.between(t, "--", "\r\n")
	envelope := w.between(t, boundary, "</env:Envelope>\r\n")
	attachment := w.between(t, boundary+"Content-Type: a/b", "first\r\n")
	for name, odd := range map[string]wire{
		"unquoted parameters":      {contentType: strings.ReplaceAll(w.contentType, `"`, ""), body: w.body},
		"a preamble":               {contentType: w.contentType, body: "MIME-Version: 1.0\r\n\r\n" + w.body},
		"a byte order mark":        {contentType: w.contentType, body: "\uFEFF" + w.with(t, "<env:Envelope", "\uFEFF<env:Envelope").body},
		"the envelope last":        {contentType: w.contentType + "; start=e", body: w.with(t, envelope+attachment, attachment+strings.Replace(envelope, "\r\n", "\r\nContent-ID: <e>\r\n", 1)).body},
		"base64":                   w.with(t, "binary\r\nContent-ID: <a@x>\r\n\r\nfirst", "BASE64\r\nContent-Id: a@x\r\n\r\nZmly\r\nc3Q="),
		"an unlisted part":         w.with(t, attachment, attachment+strings.Replace(attachment, "a@x", "other", 1)),
		"a header for another":     w.with(t, "<env:Header>", `<env:Header><x env:mustUnderstand="1" env:role="urn:other"/>`),
		"a role on Messaging":      w.with(t, `env:mustUnderstand="true"`, `env:role="urn:defaultRole"`),
		"a time without zone":      w.with(t, ".000Z", ""),
		"no MimeType":              w.with(t, `<eb:Property name="MimeType">a/b</eb:Property>`, ""),
		"an envelope in ISO 8859":  w.with(t, "<env:Envelope", "<?xml version='1.0' encoding='ISO-8859-1'?><env:Envelope").with(t, "seller", "s\xe9ller"),
		"an escaped cid reference": w.with(t, "cid:a@x", "cid:a%40x"),
	} {
		t.Run(name, func(t *testing.T) { wantPayloads(t, odd.accepted(t, ebms.Policy{}), parts) })
	}
}

func TestAgreedSecurityIsDemanded(t *testing.T) {
	m := invoice(part("a@x", "a/b", "first"), part("b@x", "a/b", "second"))
	w := pack(t, m, sealed())
	pack(t, m, ebms.Security{}).refused(t, mustBeSigned(), ebms.PolicyNoncompliance, "not signed")
	pack(t, m, signed()).refused(t, mustBeSealed(), ebms.PolicyNoncompliance, "not encrypted")
	w.with(t, w.between(t, "<ds:Signature ", "</ds:Signature>"), "").refused(t, mustBeSealed(), ebms.PolicyNoncompliance, "not signed")
	w.with(t, "<wsse:Security ", `<wsse:Security env:role="urn:other" `).refused(t, mustBeSealed(), ebms.PolicyNoncompliance, "not signed")
	w.with(t, w.between(t, "<xenc:EncryptedData ", "</xenc:EncryptedData>"), "").
		withParts(t, func(p []as4test.Part) []as4test.Part { p[0].Content = []byte("first"); return p }).
		refused(t, mustBeSealed(), ebms.PolicyNoncompliance, `"cid:a@x" is not encrypted`)

	for _, form := range keyReferences {
		pack(t, m, ebms.Security{Signer: stranger(), KeyReference: form}).refused(t, mustBeSigned(), ebms.FailedAuthentication, "not the expected one")
		impostor := &wssec.KeyPair{Certificate: sender().Certificate, Key: stranger().Key}
		pack(t, m, ebms.Security{Signer: impostor, KeyReference: form}).refused(t, mustBeSigned(), ebms.FailedAuthentication, "does not verify")
	}
	expired := as4test.Certify(sender().Key, "sender", noon.Add(-time.Second))
	pack(t, m, ebms.Security{Signer: expired}).
		refused(t, ebms.Policy{Signers: []*x509.Certificate{expired.Certificate}, Now: noon}, ebms.FailedAuthentication, "expired")
}

func TestEveryFailureToDecryptLooksTheSame(t *testing.T) {
	m := invoice(part("a@x", "a/b", "first"))
	w := pack(t, m, sealed())
	wrapped := func(w wire) string { return w.between(t, "<xenc:CipherValue>", "</xenc:CipherValue>") }
	answers := map[string]bool{}
	for _, bad := range []wire{
		pack(t, m, ebms.Security{Signer: sender(), Recipient: stranger().Certificate}),
		w.with(t, wrapped(w), wrapped(pack(t, m, sealed()))),
		w.with(t, wrapped(w), "<xenc:CipherValue>AAAA</xenc:CipherValue>"),
		w.with(t, "mgf1sha256", "mgf1sha1"),
		w.with(t, w.between(t, "<xenc:EncryptedKey ", "</xenc:EncryptedKey>"), ""),
		join(withFlippedPart(w.split(t))),
		w.withParts(t, func(p []as4test.Part) []as4test.Part { p[0].Content = p[0].Content[:5]; return p }),
	} {
		_, err := bad.open(mustBeSealed(), ebms.Storage{})
		wantCode(t, err, ebms.FailedDecryption, "")
		answers[pack(t, ebms.AsError(err).Message(ebms.Info{ID: "e@buyer"}), ebms.Security{}).body] = true
	}
	if len(answers) != 1 {
		t.Errorf("the answers differ: %v", answers)
	}
}

func TestMovedSignedElementsProveNothing(t *testing.T) {
	w := pack(t, invoice(inBody("<pay>100</pay>"), part("a@x", "a/b", "first"), part("b@x", "a/b", "second")), signed())
	messaging, body := w.between(t, "<eb:Messaging", "</eb:Messaging>"), w.between(t, "<env:Body", "</env:Body>")
	forged := strings.Replace(messaging, ">Invoice<", ">Credit<", 1)
	anonymous := strings.Replace(forged, `wsu:Id="`, `wsu:Id="x`, 1)
	signedInfo, security := w.between(t, "<ds:SignedInfo>", "</ds:SignedInfo>"), w.between(t, "<wsse:Security", "</wsse:Security>")
	for _, c := range []struct {
		wire wire
		code ebms.Code
		text string
	}{
		{w.with(t, messaging, forged), ebms.FailedAuthentication, "does not match"},
		{w.with(t, "100<", "900<"), ebms.FailedAuthentication, "does not match"},
		{w.with(t, messaging, "<aside>"+messaging+"</aside>"+forged), ebms.InvalidHeader, "two elements have the id"},
		{w.with(t, messaging, "<aside>"+messaging+"</aside>"+anonymous), ebms.PolicyNoncompliance, "cover the envelope's Messaging"},
		{w.with(t, messaging, anonymous).with(t, "</ds:Signature>", "<ds:Object>"+messaging+"</ds:Object></ds:Signature>"), ebms.PolicyNoncompliance, "cover the envelope's Messaging"},
		{w.with(t, messaging, strings.Replace(anonymous, "</eb:Messaging>", messaging+"</eb:Messaging>", 1)), ebms.PolicyNoncompliance, "cover the envelope's Messaging"},
		{w.with(t, messaging, anonymous+messaging), ebms.InvalidHeader, "two Messaging"},
		{w.with(t, body, "<env:Body><pay>900</pay></env:Body>").with(t, "</env:Header>", body+"</env:Header>"), ebms.PolicyNoncompliance, "cover the envelope's Body"},
		{w.with(t, body, "<env:Body>"+body+"</env:Body>"), ebms.PolicyNoncompliance, "cover the envelope's Body"},
		{w.with(t, signedInfo, signedInfo+signedInfo), ebms.FailedAuthentication, "one SignedInfo"},
		{w.with(t, security, security+security), ebms.InvalidHeader, "two Security"},
		{w.with(t, "<a@x>", "<c@x>").with(t, "<b@x>", "<a@x>").with(t, "<c@x>", "<b@x>"), ebms.FailedAuthentication, "does not match"},
		{w.with(t, `URI="cid:a@x"`, `URI="file:///a"`), ebms.PolicyNoncompliance, "file:///a"},
		{w.with(t, "Attachment-Content-Signature", "Attachment-Complete-Signature"), ebms.PolicyNoncompliance, "transform"},
		{w.with(t, "</ds:Transforms>", "<ds:Transform/></ds:Transforms>"), ebms.PolicyNoncompliance, "more than one transform"},
	} {
		c.wire.refused(t, mustBeSigned(), c.code, c.text)
	}
	// A comment is not signed, so it must not change what is read.
	if r := w.with(t, ">seller<", ">sell<!-- -->er<").accepted(t, mustBeSigned()); r.User.From.IDs[0].Value != "seller" {
		t.Errorf("got %+v", r.User.From)
	}
}

func TestNothingIsUnpackedBeforeItIsVerified(t *testing.T) {
	w := pack(t, invoice(part("a@x", "a/b", "first")), signed()).with(t, "first", "other")
	r, err := ebms.Read(t.Context(), w.contentType, strings.NewReader(w.body), ebms.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, r.Unpack(t.Context()), ebms.Other, "not been verified")
	if err = r.Verify(t.Context(), mustBeSigned()); ebms.AsError(err).RefTo != "1@sender" || r.Signer != nil || r.References != nil {
		t.Errorf("got %v, with the signer %v", err, r.Signer)
	}
	wantCode(t, r.Unpack(t.Context()), ebms.Other, "not been verified")
}

func TestFaultWithoutAHeaderKeepsItsReason(t *testing.T) {
	body := `<s:Envelope xmlns:s="` + soap11 + `"><s:Body><s:Fault><faultcode>s:Server</faultcode><faultstring>down</faultstring></s:Fault></s:Body></s:Envelope>`
	_, err := wire{contentType: "text/xml", body: body}.open(ebms.Policy{}, ebms.Storage{})
	if wantCode(t, err, ebms.InvalidHeader, "Server: down"); !errors.Is(err, ebms.ErrBareFault) {
		t.Errorf("%v is not a bare fault", err)
	}
}

func TestWhatCannotTravelIsNotPacked(t *testing.T) {
	changed := func(change func(*ebms.UserMessage)) *ebms.Message {
		m := invoice()
		change(m.User)
		return m
	}
	for want, m := range map[string]*ebms.Message{
		"U+0000":            changed(func(u *ebms.UserMessage) { u.Properties = []ebms.Property{{Name: "n", Value: "\x00"}} }),
		"not UTF-8":         changed(func(u *ebms.UserMessage) { u.MPC = "\xff" }),
		"no PartyId":        changed(func(u *ebms.UserMessage) { u.To.IDs = nil }),
		"no message":        {},
		"control character": invoice(part("", "a/b\r\nContent-ID: <x>", "")),
		"MIME header":       invoice(part("a>\r\nContent-ID: <b", "a/b", "")),
		"twice":             invoice(part("a", "a/b", ""), part("a", "a/b", "")),
		"well formed":       invoice(part("", "text/xml", "<a>")),
		"for the Body":      invoice(inBody("text")),
		"nested":            invoice(inBody(strings.Repeat("<a>", 99) + strings.Repeat("</a>", 99))),
	} {
		_, err := ebms.Pack(context.Background(), m, signed(), ebms.Storage{})
		if e, ok := errors.AsType[*ebms.Error](err); !ok || e.Code.Temporary() || !strings.Contains(e.Error(), want) {
			t.Errorf("got %v, want a permanent refusal with %q", err, want)
		}
	}
	// An error can always be reported, whatever it quotes.
	report := ebms.Errorf(ebms.Other, "a \x00\xff b").Message(ebms.Info{ID: "e@x"})
	wantCode(t, pack(t, report, signed()).accepted(t, mustBeSigned()).Signals[0].Errors[0], ebms.Other, "a \uFFFD\uFFFD b")
}

func TestSignedPartThatTheHeaderDoesNotListIsRefused(t *testing.T) {
	w := pack(t, invoice(part("a@x", "a/b", "first"), part("b@x", "a/b", "second")), signed())
	r, err := ebms.Read(t.Context(), w.contentType, strings.NewReader(w.body), ebms.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	// Pack lists all that it signs, so the list is cut as if it had been read that way.
	r.User.Parts = r.User.Parts[:1]
	if err := r.Verify(t.Context(), mustBeSigned()); err != nil {
		t.Fatal(err)
	}
	wantCode(t, r.Unpack(t.Context()), ebms.ValueInconsistent, "does not list the signed part")
}
