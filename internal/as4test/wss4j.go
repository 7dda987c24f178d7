package as4test

import (
	"bufio"
	"crypto/x509"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
)

var (
	//go:embed pom.xml
	pom []byte
	//go:embed Gateway.java
	gatewaySource []byte
)

// WSS4J is Apache WSS4J in a JVM. It serves one call at a time.
type WSS4J struct {
	process  *testkit.Process
	requests io.Writer
	pipe     *os.File
	answers  *bufio.Reader
}

// StartWSS4J starts a JVM that ends with the test. That takes seconds, so share it between subtests.
func StartWSS4J(t testing.TB) *WSS4J {
	t.Helper()
	kafkatest.NeedJava(t)
	classpath, err := kafkatest.ResolveJars(t.Context(), pom)
	check(t, err)
	dir := t.TempDir()
	source := filepath.Join(dir, "Gateway.java")
	check(t, os.WriteFile(source, gatewaySource, 0o600))
	java := exec.Command("java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", classpath, source)
	requests, err := java.StdinPipe()
	check(t, err)
	answers, output, err := os.Pipe()
	check(t, err)
	defer output.Close()
	java.Stdout = output
	process, err := testkit.StartProcess(java, filepath.Join(dir, "log"))
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		answers.Close()
	})
	return &WSS4J{process, requests, answers, bufio.NewReader(answers)}
}

// Protection is what WSS4J adds to a message. An algorithm left empty is that of eDelivery 1.15, and
// an OAEP hash of "none" is left unstated.
type Protection struct {
	Signer       *wssec.KeyPair
	Recipient    *x509.Certificate
	KeyReference wssec.KeyReference
	// CertificatePath sends the signer's binary token as a path.
	CertificatePath bool
	// EncryptBody encrypts the Body's content as well as the attachments.
	EncryptBody bool
	// Unsigned is left out of the signature: "Messaging", "Body" or "Attachments".
	Unsigned string
	// Username and Password add a token with a digest, for the role "ebms".
	Username, Password string

	Signature, Digest, Cipher, KeyTransport, OAEPDigest, OAEPMask string
}

// Secure signs and encrypts a message.
func (w *WSS4J) Secure(t testing.TB, m Message, p Protection) Message {
	t.Helper()
	request := append(m.fields(), field{"reference", fmt.Append(nil, uint8(p.KeyReference))},
		field{"path", fmt.Append(nil, p.CertificatePath)}, field{"encryptBody", fmt.Append(nil, p.EncryptBody)},
		field{"unsigned", []byte(p.Unsigned)}, field{"username", []byte(p.Username)}, field{"password", []byte(p.Password)},
		field{"signature", []byte(p.Signature)}, field{"digest", []byte(p.Digest)}, field{"cipher", []byte(p.Cipher)},
		field{"transport", []byte(p.KeyTransport)}, field{"oaepDigest", []byte(p.OAEPDigest)}, field{"oaepMask", []byte(p.OAEPMask)})
	answer, err := w.call(t, "secure", append(request, keyFields(p.Signer, p.Recipient)...))
	check(t, err)
	return answer.Message
}

// Opened is a message that WSS4J has accepted. WSS4J demands nothing itself, so a test must compare the lists.
type Opened struct {
	Message
	// Signed and Decrypted hold "cid:" URLs and paths such as "Envelope/Body".
	Signed, Decrypted []string
}

// Open decrypts with key and verifies against signer, either of which may be nil. With a password
// it checks the token for the role "ebms" too. The error is WSS4J's refusal.
func (w *WSS4J) Open(t testing.TB, m Message, key *wssec.KeyPair, signer *x509.Certificate, password string) (Opened, error) {
	t.Helper()
	return w.call(t, "open", append(append(m.fields(), field{"password", []byte(password)}), keyFields(key, signer)...))
}

// Canonicalize returns a document's exclusive canonical form, or the parser's refusal. With an id it
// takes the element whose attribute "id" has that value.
func (w *WSS4J) Canonicalize(t testing.TB, document []byte, id string, inclusive []string) ([]byte, error) {
	t.Helper()
	answer, err := w.call(t, "canonicalize", []field{{"envelope", document}, {"id", []byte(id)}, {"prefixes", []byte(strings.Join(inclusive, " "))}})
	return answer.Envelope, err
}

// Validate checks an envelope's ebMS header against the XML schema in a file.
func (w *WSS4J) Validate(t testing.TB, envelope []byte, schema string) error {
	t.Helper()
	_, err := w.call(t, "validate", []field{{"envelope", envelope}, {"schema", []byte(schema)}})
	return err
}

// A field is part of a request or an answer, each of which is one line of "name:base64" words.
type field struct {
	name  string
	value []byte
}

func (m Message) fields() []field {
	fields := []field{{"envelope", m.Envelope}}
	for _, part := range m.Parts {
		fields = append(fields, field{"partID", []byte(part.ID)}, field{"partType", []byte(part.Type)}, field{"part", part.Content})
	}
	return fields
}

func keyFields(own *wssec.KeyPair, peer *x509.Certificate) (fields []field) {
	if own != nil {
		fields = []field{{"key", must(x509.MarshalPKCS8PrivateKey(own.Key))}, {"own", own.Certificate.Raw}}
	}
	if peer != nil {
		fields = append(fields, field{"peer", peer.Raw})
	}
	return fields
}

func (w *WSS4J) call(t testing.TB, operation string, request []field) (answer Opened, refusal error) {
	t.Helper()
	line := []byte(operation)
	for _, f := range request {
		line = base64.StdEncoding.AppendEncode(fmt.Appendf(line, " %s:", f.name), f.value)
	}
	check(t, w.pipe.SetReadDeadline(time.Now().Add(3*time.Minute)))
	_, err := w.requests.Write(append(line, '\n'))
	reply, readErr := w.answers.ReadString('\n')
	if err = errors.Join(err, readErr); err != nil {
		t.Fatalf("WSS4J: %v\n%s", err, w.process.Tail())
	}
	var part Part
	for word := range strings.FieldsSeq(reply) {
		name, encoded, _ := strings.Cut(word, ":")
		value, err := base64.StdEncoding.DecodeString(encoded)
		check(t, err)
		switch name {
		case "refused":
			return Opened{}, errors.New(string(value))
		case "envelope":
			answer.Envelope = value
		case "partID":
			part.ID = string(value)
		case "partType":
			part.Type = string(value)
		case "part":
			answer.Parts = append(answer.Parts, Part{part.ID, part.Type, value})
		case "signed":
			answer.Signed = append(answer.Signed, string(value))
		case "decrypted":
			answer.Decrypted = append(answer.Decrypted, string(value))
		}
	}
	return answer, nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
