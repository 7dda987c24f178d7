package ebms

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"math"
	"mime/multipart"
	"mime/quotedprintable"
	"strings"

	"github.com/relay/relay/internal/as4/xmltree"
	"github.com/relay/relay/internal/link"
)

// An attachment is a MIME part other than the envelope.
type attachment struct {
	id, contentType, filename string
	content                   link.Payload
	decrypted                 bool
}

// mimeReader reads a request's body as far as it is asked to.
type mimeReader struct {
	storage *held
	source  *watchedReader
	// framing is how much more may be read in search of a part's content.
	framing int64
	// parts is nil once nothing more is to come.
	parts       *multipart.Reader
	seen        map[string]bool
	count       int
	attachments map[string]*attachment
}

// envelope reads up to the end of the SOAP envelope.
func (m *mimeReader) envelope(ctx context.Context, contentType string, body io.Reader) ([]byte, error) {
	limit := m.storage.maxPayload()
	// Base64 and its line ends add over a third.
	left := limit + limit/2 + 2*MaxEnvelope
	body = cappedReader{body, &left, func() error { return errTooLarge(limit) }}
	m.framing = math.MaxInt64
	m.source = &watchedReader{Reader: cappedReader{body, &m.framing, func() error {
		return Errorf(MimeInconsistency, "a part's headers are longer than %d bytes", MaxPartHeaders)
	}}}
	mediaType, parameters := parseMediaType(contentType)
	switch mediaType {
	case soapType, "text/xml", xmlType:
		return m.readEnvelope(m.source)
	case "multipart/related":
	default:
		return nil, Errorf(MimeInconsistency, "the content type is %.100q, not multipart/related or %s", mediaType, soapType)
	}
	if parameters["boundary"] == "" {
		return nil, Errorf(MimeInconsistency, "the content type names no boundary")
	}
	m.parts = multipart.NewReader(skipByteOrderMark(m.source), parameters["boundary"])
	m.seen, m.attachments = map[string]bool{}, map[string]*attachment{}
	for start := bareID(parameters["start"]); ; {
		part, content, err := m.next()
		switch {
		case err != nil:
			return nil, err
		case part == nil:
			return nil, Errorf(MimeInconsistency, "no part is the envelope %.100q", start)
		case start == "" || part.id == start:
			return m.readEnvelope(content)
		}
		if err := m.keep(ctx, part, content); err != nil {
			return nil, err
		}
	}
}

func (m *mimeReader) readEnvelope(r io.Reader) ([]byte, error) {
	if m.storage.Hold != nil {
		r = &heldReader{Reader: r, hold: m.storage.Hold}
	}
	data, err := io.ReadAll(io.LimitReader(r, MaxEnvelope+1))
	if len(data) > MaxEnvelope {
		return nil, Errorf(InvalidHeader, "the envelope is larger than %d bytes", MaxEnvelope)
	}
	return data, m.explain(err)
}

// A heldReader asks for room for the XML that it has read. Each node of a tree begins with < or has a =.
type heldReader struct {
	io.Reader
	hold         func(bytes int64) bool
	bytes, nodes int
}

func (h *heldReader) Read(p []byte) (int, error) {
	// A usual envelope needs no room, so that strangers who send large ones keep no partner out.
	const perNode, usual = 200, 256 << 10
	n, err := h.Reader.Read(p)
	h.bytes += n
	h.nodes += bytes.Count(p[:n], []byte("<")) + bytes.Count(p[:n], []byte("="))
	if size := 3*h.bytes + perNode*min(h.nodes, xmltree.MaxNodes); size > usual && !h.hold(int64(size)) {
		return 0, Errorf(Other, "too many large envelopes are under way")
	}
	return n, err
}

// rest reads and stores the attachments that follow the envelope.
func (m *mimeReader) rest(ctx context.Context) error {
	for m.parts != nil {
		part, content, err := m.next()
		if err == nil && part != nil {
			err = m.keep(ctx, part, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// next returns no part after the last.
func (m *mimeReader) next() (*attachment, io.Reader, error) {
	m.framing = MaxPartHeaders
	raw, err := m.parts.NextRawPart()
	m.framing = math.MaxInt64
	if err == io.EOF { // A wrapped EOF is a missing last boundary.
		m.parts = nil
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, m.explain(err)
	}
	part := &attachment{id: bareID(raw.Header.Get("Content-ID")), contentType: raw.Header.Get("Content-Type")}
	if disposition := raw.Header.Get("Content-Disposition"); disposition != "" {
		_, parameters := parseMediaType(disposition)
		part.filename = parameters["filename"]
	}
	if m.count++; m.count > 1+MaxParts {
		return nil, nil, Errorf(MimeInconsistency, "the message has more than %d attachments", MaxParts)
	}
	if m.seen[part.id] && part.id != "" {
		return nil, nil, Errorf(MimeInconsistency, "two parts have the Content-ID %.100q", part.id)
	}
	m.seen[part.id] = true
	content, err := Content(raw)
	if err != nil {
		return nil, nil, err
	}
	return part, content, nil
}

// Content undoes the transfer encoding of a raw MIME part.
func Content(raw *multipart.Part) (io.Reader, error) {
	switch encoding := strings.ToLower(raw.Header.Get("Content-Transfer-Encoding")); encoding {
	case "", "binary", "8bit", "7bit":
		return raw, nil
	case "base64":
		return base64.NewDecoder(base64.StdEncoding, raw), nil
	case "quoted-printable":
		return quotedprintable.NewReader(raw), nil
	default:
		return nil, Errorf(MimeInconsistency, "the transfer encoding %.64q is unknown", encoding)
	}
}

func (m *mimeReader) keep(ctx context.Context, part *attachment, content io.Reader) (err error) {
	if part.id == "" {
		_, err = io.Copy(io.Discard, content) // Nothing can refer to it.
		return m.explain(err)
	}
	if part.content, err = m.storage.keep(ctx, content, -1); err == nil {
		m.attachments[part.id] = part
	}
	return m.explain(err)
}

// explain tells a broken connection, which is worth another try, from bad MIME.
func (m *mimeReader) explain(err error) error {
	if err != nil && m.source.err != nil {
		if refusal, ok := m.source.err.(*Error); ok { //nolint:errorlint // It comes straight from a cap.
			return refusal
		}
		return Errorf(ConnectionFailure, "the message broke off").because(m.source.err)
	}
	return orCode(err, MimeInconsistency, "the MIME package")
}

func errTooLarge(limit int64) error {
	return Errorf(ProcessingModeMismatch, "the payloads are larger than %d bytes", limit)
}

func bareID(header string) string { return strings.Trim(header, "<> \t") }

func skipByteOrderMark(r io.Reader) *bufio.Reader {
	const mark = "\uFEFF"
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(len(mark)); string(start) == mark {
		_, _ = buffered.Discard(len(mark))
	}
	return buffered
}
