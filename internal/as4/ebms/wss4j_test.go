//go:build real

package ebms_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
)

const (
	xmlenc   = "http://www.w3.org/2001/04/xmlenc#"
	xmlenc11 = "http://www.w3.org/2009/xmlenc11#"
	dsig     = "http://www.w3.org/2000/09/xmldsig#"
	dsigMore = "http://www.w3.org/2001/04/xmldsig-more#"
	soap12   = "http://www.w3.org/2003/05/soap-envelope"

	orderXML = `<o:order xmlns:o="urn:o"><line>12 &amp; 13</line></o:order>`
)

func TestWSS4J(t *testing.T) {
	t.Parallel()
	java := as4test.StartWSS4J(t)
	for name, test := range map[string]func(*testing.T, *as4test.WSS4J){
		"opens user messages":        wss4jOpensUserMessages,
		"opens signals":              wss4jOpensSignals,
		"secures user messages":      wss4jSecuresUserMessages,
		"secures signals":            wss4jSecuresSignals,
		"is held to the profile":     wss4jIsHeldToTheProfile,
		"finds headers valid":        headersFitTheSchema,
		"has the same canonical XML": canonicalFormsAgree,
	} {
		t.Run(name, func(t *testing.T) { test(t, java) })
	}
}

func wantSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func wss4jOpensUserMessages(t *testing.T, java *as4test.WSS4J) {
	parts := everyKind()
	var urls []string
	for _, p := range parts {
		urls = append(urls, "cid:"+p.ContentID)
	}
	for _, form := range keyReferences {
		for _, security := range []ebms.Security{signed(), sealed()} {
			security.KeyReference = form
			t.Run(fmt.Sprintf("%s, encrypted %v", form, security.Recipient != nil), func(t *testing.T) {
				w := pack(t, invoice(append(everyKind(), inBody(orderXML))...), security)
				opened, err := java.Open(t, w.split(t), receiver(), sender().Certificate, "")
				if err != nil {
					t.Fatal(err)
				}
				wantSet(t, "signed", opened.Signed, append(urls, "Envelope/Header/Messaging", "Envelope/Body")...)
				if security.Recipient != nil {
					wantSet(t, "decrypted", opened.Decrypted, append(urls, "Envelope/Body")...)
				}
				opened.Parts[0].Content = gunzip(t, opened.Parts[0].Content)
				for i, p := range opened.Parts {
					if !bytes.Equal(p.Content, content(t, parts[i])) {
						t.Errorf("%s is %.100q", p.ID, p.Content)
					}
				}
				if !bytes.Contains(opened.Envelope, []byte("<line>12 &amp; 13</line>")) {
					t.Errorf("the Body is lost: %s", opened.Envelope)
				}
				for name, tampered := range map[string]as4test.Message{
					"header": w.with(t, ">Invoice<", ">Credit<").split(t),
					"part":   withFlippedPart(w.split(t)),
				} {
					if _, err := java.Open(t, tampered, receiver(), sender().Certificate, ""); err == nil {
						t.Errorf("a changed %s passed", name)
					}
				}
				if _, err := java.Open(t, w.split(t), receiver(), stranger().Certificate, ""); err == nil {
					t.Error("an unknown signer passed")
				}
			})
		}
	}
}

func signals(t *testing.T) map[string]*ebms.Message {
	got := pack(t, invoice(everyKind()...), signed()).accepted(t, mustBeSigned())
	info := ebms.Info{ID: "s@buyer", RefTo: got.ID(), Timestamp: noon}
	failure := ebms.Errorf(ebms.ValueNotRecognized, "no such <action>").Message(info)
	failure.Fault = &ebms.Fault{Code: "Sender", Reason: "no such action"}
	wrapped := got.AwarenessReceipt()
	wrapped.Wrapped = true
	return map[string]*ebms.Message{
		"receipt": got.Receipt().Message(info), "wrapped receipt": wrapped.Message(info),
		"awareness receipt": got.AwarenessReceipt().Message(info), "error": failure, "pull": pull(),
	}
}

func wss4jOpensSignals(t *testing.T, java *as4test.WSS4J) {
	for name, m := range signals(t) {
		w := pack(t, m, signed())
		opened, err := java.Open(t, w.split(t), nil, sender().Certificate, "")
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		wantSet(t, name, opened.Signed, "Envelope/Header/Messaging", "Envelope/Body")
		if _, err := java.Open(t, w.with(t, "@buyer<", "@other<").split(t), nil, sender().Certificate, ""); err == nil {
			t.Errorf("a changed %s passed", name)
		}
	}
	for password, good := range map[string]bool{"sésame": true, "other": false} {
		security := signed()
		security.Token = wssec.NewUsernameToken("buyer", "sésame", time.Now())
		if _, err := java.Open(t, pack(t, pull(), security).split(t), nil, sender().Certificate, password); (err == nil) != good {
			t.Errorf("with the password %q: %v", password, err)
		}
	}
}

// foreignEnvelope is written as Relay would not: indented, with comments, a default namespace, and
// declarations on the root that WSS4J puts in its prefix lists.
func foreignEnvelope(soap, unit, body string) []byte {
	return []byte(`<S:Envelope xmlns:S="` + soap + `" xmlns:xsd="urn:unused" xmlns:ds="` + dsig + `" xmlns="urn:default">
  <S:Header>
    <Messaging xmlns="http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/" S:mustUnderstand="1">
      <!-- a comment -->` + unit + `
    </Messaging>
  </S:Header>
  <S:Body>` + body + `</S:Body>
</S:Envelope>`)
}

func foreignInfo(more string) string {
	return `<MessageInfo><Timestamp>2026-03-04T14:00:00.123456789+02:00</Timestamp><MessageId>j<!-- -->@java</MessageId>` + more + `</MessageInfo>`
}

func foreignInvoice(t *testing.T, soap string, parts []ebms.Part) (m as4test.Message) {
	var list, body strings.Builder
	for _, p := range parts {
		if p.InBody {
			list.WriteString("<PartInfo/>")
			body.Write(content(t, p))
			continue
		}
		attached := as4test.Part{ID: p.ContentID, Type: p.ContentType, Content: content(t, p)}
		fmt.Fprintf(&list, `<PartInfo href="cid:%s"><PartProperties><Property name="MimeType">%s</Property>`, p.ContentID, p.ContentType)
		if p.Compressed {
			list.WriteString(`<Property name="CompressionType">application/gzip</Property>`)
			attached.Type, attached.Content = "application/gzip", gzipped(attached.Content)
		}
		list.WriteString("</PartProperties></PartInfo>\n")
		m.Parts = append(m.Parts, attached)
	}
	m.Envelope = foreignEnvelope(soap, `<UserMessage>`+foreignInfo("")+`
      <PartyInfo><From><PartyId>urn:seller</PartyId><Role>urn:r</Role></From><To><PartyId>urn:buyer</PartyId><Role>urn:r</Role></To></PartyInfo>
      <CollaborationInfo><Service>urn:billing</Service><Action>Invoice</Action><ConversationId>7</ConversationId></CollaborationInfo>
      <PayloadInfo>`+list.String()+`</PayloadInfo></UserMessage>`, body.String())
	return m
}

func wss4jSecuresUserMessages(t *testing.T, java *as4test.WSS4J) {
	for name, p := range map[string]as4test.Protection{
		"binary token":            {},
		"certificate path":        {CertificatePath: true},
		"subject key identifier":  {KeyReference: wssec.SubjectKeyID},
		"issuer and serial":       {KeyReference: wssec.IssuerSerial},
		"SHA-384 and AES-256":     {Signature: dsigMore + "rsa-sha384", Digest: dsigMore + "sha384", Cipher: xmlenc11 + "aes256-gcm"},
		"SHA-512":                 {Signature: dsigMore + "rsa-sha512", Digest: xmlenc + "sha512", OAEPDigest: xmlenc + "sha512", OAEPMask: xmlenc11 + "mgf1sha512"},
		"OAEP with no mask given": {OAEPMask: "none"},
		"OAEP with no hash given": {OAEPDigest: "none", OAEPMask: "none"},
		"OAEP of the older name":  {KeyTransport: xmlenc + "rsa-oaep-mgf1p", OAEPMask: "none"},
		"SOAP 1.1":                {},
	} {
		t.Run(name, func(t *testing.T) {
			plain := foreignInvoice(t, cmp.Or(map[string]string{"SOAP 1.1": soap11}[name], soap12), everyKind())
			p.Signer = sender()
			onlySigned := java.Secure(t, plain, p)
			p.Recipient = receiver().Certificate
			both := java.Secure(t, plain, p)

			wantPayloads(t, join(onlySigned).accepted(t, mustBeSigned()), everyKind())
			r := join(both).accepted(t, mustBeSealed())
			if wantPayloads(t, r, everyKind()); r.ID() != "j@java" || len(r.References) != 7 {
				t.Errorf("got %q with %d references", r.ID(), len(r.References))
			}
			join(both).with(t, ">Invoice<", ">Credit<").refused(t, mustBeSealed(), ebms.FailedAuthentication, "does not match")
			join(withFlippedPart(onlySigned)).refused(t, mustBeSigned(), ebms.FailedAuthentication, "cid:text@x")
			join(withFlippedPart(both)).refused(t, mustBeSealed(), ebms.FailedDecryption, "")
		})
	}
	t.Run("encrypted Body", func(t *testing.T) {
		plain := foreignInvoice(t, soap12, []ebms.Part{inBody("\n  " + orderXML + "\n"), part("a@x", "a/b", "x")})
		p := as4test.Protection{Signer: sender(), Recipient: receiver().Certificate}
		join(java.Secure(t, plain, p)).refused(t, mustBeSealed(), ebms.PolicyNoncompliance, "is not encrypted")
		p.EncryptBody = true
		got := content(t, join(java.Secure(t, plain, p)).accepted(t, mustBeSealed()).User.Parts[0])
		if !bytes.HasPrefix(got, []byte(`<o:order xmlns="urn:default" `)) || !bytes.HasSuffix(got, []byte("<line>12 &amp; 13</line></o:order>")) {
			t.Errorf("got %s", got)
		}
	})
}

func wss4jSecuresSignals(t *testing.T, java *as4test.WSS4J) {
	sent := pack(t, invoice(everyKind()...), sealed())
	// The receipt repeats the references as they stand in the message.
	_, references, _ := strings.Cut(sent.body, `</ds:SignatureMethod>`)
	references, _, _ = strings.Cut(references, `</ds:SignedInfo>`)
	references = strings.NewReplacer("<ds:Reference ", "<MessagePartNRInformation><ds:Reference ", "</ds:Reference>", "</ds:Reference></MessagePartNRInformation>").Replace(references)
	secure := func(signal string, p as4test.Protection) *ebms.Received {
		p.Signer = sender()
		unit := "<SignalMessage>" + foreignInfo("<RefToMessageId>1@sender</RefToMessageId>") + signal + "</SignalMessage>"
		w := join(java.Secure(t, as4test.Message{Envelope: foreignEnvelope(soap12, unit, "")}, p))
		w.with(t, "1@sender", "2@sender").refused(t, mustBeSigned(), ebms.FailedAuthentication, "does not match")
		return w.accepted(t, mustBeSigned())
	}
	receipt := secure(`<Receipt><NonRepudiationInformation xmlns="http://docs.oasis-open.org/ebxml-bp/ebbp-signals-2.0">`+references+`</NonRepudiationInformation></Receipt>`, as4test.Protection{})
	if err := receipt.Signals[0].CheckReceipt("1@sender", sent.references); err != nil {
		t.Error(err)
	}
	failure := secure(`<Error errorCode="EBMS:0004" severity="failure"><ErrorDetail>busy</ErrorDetail></Error>`, as4test.Protection{KeyReference: wssec.IssuerSerial})
	wantCode(t, failure.Signals[0].Errors[0], ebms.Other, "busy")
	request := secure(`<PullRequest/>`, as4test.Protection{KeyReference: wssec.SubjectKeyID, Username: "buyer", Password: "sésame"})
	if request.Signals[0].Pull.MPC != ebms.DefaultMPC || !request.Token.HasPassword("sésame") || request.Token.HasPassword("") {
		t.Errorf("got %+v with %+v", request.Signals[0].Pull, request.Token)
	}
}

func wss4jIsHeldToTheProfile(t *testing.T, java *as4test.WSS4J) {
	for want, p := range map[string]as4test.Protection{
		"cover the envelope's Messaging": {Unsigned: "Messaging"},
		"cover the envelope's Body":      {Unsigned: "Body"},
		"cover the part":                 {Unsigned: "Attachments"},
		"#rsa-sha1":                      {Signature: dsig + "rsa-sha1"},
		"#sha1":                          {Digest: dsig + "sha1"},
		"#aes128-cbc":                    {Cipher: xmlenc + "aes128-cbc"},
		"#rsa-1_5":                       {KeyTransport: xmlenc + "rsa-1_5", OAEPDigest: "none", OAEPMask: "none"},
	} {
		p.Signer, p.Recipient = sender(), receiver().Certificate
		join(java.Secure(t, foreignInvoice(t, soap12, everyKind()), p)).refused(t, mustBeSealed(), ebms.PolicyNoncompliance, want)
	}
}

func headersFitTheSchema(t *testing.T, java *as4test.WSS4J) {
	schema := filepath.Join(as4test.Captures(t), "xsd", "ebxml", "ebms-header-3_0-200704.xsd")
	messages := signals(t)
	messages["user message"] = invoice(append(everyKind(), inBody(orderXML))...)
	messages["user message"].User.Properties = []ebms.Property{{Name: "empty"}, {Name: "full", Value: "x"}}
	for name, m := range messages {
		// The profile's own form of this receipt is against the schema.
		if err := java.Validate(t, pack(t, m, signed()).split(t).Envelope, schema); (err != nil) != (name == "awareness receipt") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func gunzip(t *testing.T, data []byte) []byte {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data
}
