package ebms_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/link"
)

const soap11 = "http://schemas.xmlsoap.org/soap/envelope/"

var noon = time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)

func sender() *wssec.KeyPair   { return as4test.Key("sender") }
func receiver() *wssec.KeyPair { return as4test.Key("receiver") }
func stranger() *wssec.KeyPair { return as4test.Key("stranger") }

func signed() ebms.Security { return ebms.Security{Signer: sender()} }

func sealed() ebms.Security {
	return ebms.Security{Signer: sender(), Recipient: receiver().Certificate}
}

func mustBeSigned() ebms.Policy {
	return ebms.Policy{Signers: []*x509.Certificate{sender().Certificate}, Keys: []*wssec.KeyPair{receiver()}}
}

func mustBeSealed() ebms.Policy {
	policy := mustBeSigned()
	policy.Encrypted = true
	return policy
}

func part(id, contentType, content string) ebms.Part {
	return ebms.Part{ContentID: id, ContentType: contentType, Payload: link.Bytes([]byte(content))}
}

func zipped(p ebms.Part) ebms.Part {
	p.Compressed = true
	return p
}

func inBody(content string) ebms.Part {
	return ebms.Part{InBody: true, ContentType: "application/xml", Payload: link.Bytes([]byte(content))}
}

func invoice(parts ...ebms.Part) *ebms.Message {
	return &ebms.Message{User: &ebms.UserMessage{
		Info:           ebms.Info{ID: "1@sender", Timestamp: noon},
		From:           ebms.Party{IDs: []ebms.Typed{{Type: "urn:ids", Value: "seller"}}, Role: ebms.InitiatorRole},
		To:             ebms.Party{IDs: []ebms.Typed{{Type: "urn:ids", Value: "buyer"}}, Role: ebms.ResponderRole},
		Service:        ebms.Typed{Value: "urn:billing"},
		Action:         "Invoice",
		ConversationID: "7",
		Parts:          parts,
	}}
}

// A wire is a message as it travels.
type wire struct {
	contentType, body string
	references        []wssec.Reference
}

func pack(t testing.TB, m *ebms.Message, security ebms.Security) wire {
	t.Helper()
	packed, err := ebms.Pack(context.Background(), m, security, ebms.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	body, err := io.ReadAll(packed.Open())
	if err != nil || int64(len(body)) != packed.Size {
		t.Fatalf("read %d of %d bytes: %v", len(body), packed.Size, err)
	}
	return wire{packed.ContentType, string(body), packed.References}
}

// with replaces the first old, which must be there.
func (w wire) with(t testing.TB, old, replacement string) wire {
	t.Helper()
	if !strings.Contains(w.body, old) {
		t.Fatalf("the message has no %q:\n%s", old, w.body)
	}
	w.body = strings.Replace(w.body, old, replacement, 1)
	return w
}

func (w wire) open(policy ebms.Policy, storage ebms.Storage) (*ebms.Received, error) {
	ctx := context.Background()
	r, err := ebms.Read(ctx, w.contentType, strings.NewReader(w.body), storage)
	if err != nil {
		return nil, err
	}
	if err = r.Verify(ctx, policy); err == nil {
		err = r.Unpack(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (w wire) accepted(t testing.TB, policy ebms.Policy) *ebms.Received {
	t.Helper()
	r, err := w.open(policy, ebms.Storage{})
	if err != nil {
		t.Fatalf("%v\n%.6000q", err, w.body)
	}
	t.Cleanup(r.Close)
	return r
}

func (w wire) refused(t testing.TB, policy ebms.Policy, code ebms.Code, text string) {
	t.Helper()
	_, err := w.open(policy, ebms.Storage{})
	wantCode(t, err, code, text)
}

func wantCode(t testing.TB, err error, code ebms.Code, text string) {
	t.Helper()
	if e, ok := errors.AsType[*ebms.Error](err); !ok || e.Code != code || !strings.Contains(e.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func content(t testing.TB, p ebms.Part) []byte {
	t.Helper()
	data, err := link.ReadAll(p.Payload)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func wantPayloads(t testing.TB, r *ebms.Received, sent []ebms.Part) {
	t.Helper()
	if len(r.User.Parts) != len(sent) {
		t.Fatalf("got %d parts, want %d", len(r.User.Parts), len(sent))
	}
	for i, got := range r.User.Parts {
		want := content(t, sent[i])
		if got.InBody {
			// It inherits the envelope's declarations.
			got.Payload = link.Bytes(envelopeDeclarations.ReplaceAll(content(t, got), nil))
		}
		if !bytes.Equal(content(t, got), want) || got.ContentType != sent[i].ContentType {
			t.Errorf("part %d is %s %.200q, want %s %.200q", i, got.ContentType, content(t, got), sent[i].ContentType, want)
		}
	}
}

var envelopeDeclarations = regexp.MustCompile(` xmlns:(env|wsu)="[^"]*"`)

func (w wire) split(t testing.TB) as4test.Message {
	return as4test.Split(t, w.contentType, []byte(w.body))
}

func join(m as4test.Message) wire {
	contentType, body := m.Join()
	return wire{contentType: contentType, body: string(body)}
}

// withFlippedPart changes a letter of the plain part "three", or else the end of the first ciphertext.
func withFlippedPart(m as4test.Message) as4test.Message {
	m.Parts = slices.Clone(m.Parts)
	i := max(0, slices.IndexFunc(m.Parts, func(p as4test.Part) bool { return bytes.Contains(p.Content, []byte("three")) }))
	m.Parts[i].Content = bytes.Clone(m.Parts[i].Content)
	m.Parts[i].Content[len(m.Parts[i].Content)-4] ^= 1
	return m
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	w.Close()
	return out.Bytes()
}

func codeOf(err error) ebms.Code {
	if err == nil {
		return ""
	}
	return ebms.AsError(err).Code
}
