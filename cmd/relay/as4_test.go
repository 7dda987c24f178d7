package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/link"
)

func wantInspection(t *testing.T, code int, want []string, args ...string) {
	t.Helper()
	var output strings.Builder
	got := run(t.Context(), append([]string{"as4", "inspect"}, args...), &output, &output)
	for _, text := range want {
		if got != code || !strings.Contains(output.String(), text) {
			t.Fatalf("%q: exit %d, want %d with %q in\n%s", args, got, code, text, &output)
		}
	}
}

func TestInspectExplainsAndJudgesAMessage(t *testing.T) {
	sender, receiver := as4test.Key("sender"), as4test.Key("receiver")
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	pack := func(security ebms.Security) (*ebms.Packed, string) {
		packed, err := ebms.Pack(t.Context(), &ebms.Message{User: &ebms.UserMessage{
			Info: ebms.Info{ID: "1@seller"}, Service: ebms.Typed{Value: "billing"}, Action: "In\nvoice\u009b",
			From: ebms.Party{IDs: []ebms.Typed{{Type: "gln", Value: "seller"}}}, To: ebms.Party{IDs: []ebms.Typed{{Value: "buyer"}}},
			Parts: []ebms.Part{{ContentID: "a@x", ContentType: "text/csv", Compressed: true, Payload: link.Bytes([]byte("secret"))}},
		}}, security, ebms.Storage{})
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(packed.Open())
		return packed, string(body)
	}
	says := func(texts ...string) []string { return texts }
	senders, receivers := file(string(as4test.CertificatePEM(sender))), file(string(receiver.Certificate.Raw))

	packed, body := pack(ebms.Security{Signer: as4test.Certify(sender.Key, "old", time.Unix(1e9, 0))})
	headers := "POST /as4 HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Type: " + packed.ContentType + "\r\n\r\n"
	for _, capture := range []string{body, headers + body, fmt.Sprintf("%s%x\r\n%s\r\n0\r\n\r\n", headers, len(body), body)} {
		wantInspection(t, 0, says("User message", "1@seller", "seller (type gln)", `In\nvoice\u009b`, "cid:a@x, text/csv, 6 bytes",
			"Messaging, sha256, matches", "cid:a@x, sha256, matches", "taken from the message", "expired at 2001"), file(capture))
	}
	wantInspection(t, exitFailure, says("EBMS:0101", "Messaging, sha256, DOES NOT MATCH", "Body, sha256, matches"), file(strings.Replace(body, "buyer", "other", 1)))
	wantInspection(t, exitFailure, says("EBMS:0101", "does not verify"), file(body), "--cert", receivers)
	wantInspection(t, exitFailure, says("EBMS:0011", "MISSING"), file(string(packed.Envelope)))

	_, body = pack(ebms.Security{Signer: sender, Recipient: receiver.Certificate, KeyReference: wssec.IssuerSerial})
	store, err := pkcs12.Modern2023.Encode(receiver.Key, receiver.Certificate, nil, "sesame")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv(keyPasswordVariable, "sesame")
	wantInspection(t, exitFailure, says("EBMS:0101", "does not carry its certificate"), file(body))
	wantInspection(t, exitFailure, says("EBMS:0102", "NOT CHECKED"), file(body), "--cert", senders)
	wantInspection(t, exitFailure, says("EBMS:0102"), file(body), "--cert", senders, "--key", file(string(as4test.KeyPEM(sender))))
	for _, key := range [][]byte{as4test.KeyPEM(receiver), store} {
		wantInspection(t, 0, says("6 bytes", "decrypted"), file(body), "--cert", senders, "--key", file(string(key)))
	}

	packed, body = pack(ebms.Security{})
	wantInspection(t, 0, says("signature     none"), file(body))
	wantInspection(t, 0, says("without its attachments"), file(string(packed.Envelope)))
	wantInspection(t, exitFailure, says("EBMS:0103"), file(body), "--cert", senders)
	wantInspection(t, exitFailure, says("EBMS:0009"), file("hello"))
	wantInspection(t, exitFailure, says("--key: it holds no RSA private key"), file(body), "--key", senders)
	wantInspection(t, exitUsage, says("--help"))
}
