package as4test

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"strings"
	"testing"
)

// A Message is an envelope and its attachments, taken apart without Relay's own reader.
type Message struct {
	Envelope []byte
	Parts    []Part
}

// A Part is an attachment.
type Part struct {
	ID, Type string
	Content  []byte
}

// Split takes an HTTP body apart. The envelope must come first.
func Split(t testing.TB, contentType string, body []byte) Message {
	t.Helper()
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil {
		t.Fatal(err)
	}
	if parameters["boundary"] == "" {
		return Message{Envelope: body}
	}
	var parts []Part
	for reader := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := reader.NextRawPart()
		if err == io.EOF { // A wrapped EOF is a missing last boundary.
			return Message{parts[0].Content, parts[1:]}
		} else if err != nil {
			t.Fatal(err)
		}
		content, err := io.ReadAll(part)
		if err != nil {
			t.Fatal(err)
		}
		parts = append(parts, Part{strings.Trim(part.Header.Get("Content-ID"), "<>"), part.Header.Get("Content-Type"), content})
	}
}

// Join is the reverse of Split.
func (m Message) Join() (contentType string, body []byte) {
	const soap = "application/soap+xml"
	if len(m.Parts) == 0 {
		return soap, m.Envelope
	}
	var out bytes.Buffer
	writer := multipart.NewWriter(&out)
	for _, part := range append([]Part{{"envelope@test", soap, m.Envelope}}, m.Parts...) {
		header := textproto.MIMEHeader{"Content-Id": {"<" + part.ID + ">"}, "Content-Type": {part.Type}}
		must(must(writer.CreatePart(header)).Write(part.Content))
	}
	writer.Close()
	return mime.FormatMediaType("multipart/related", map[string]string{"boundary": writer.Boundary(), "type": soap, "start": "<envelope@test>"}), out.Bytes()
}
