package ebms

import (
	"bufio"
	"context"
	"encoding/base64"
	"io"
	"mime/multipart"
	"mime/quotedprintable"
	"strings"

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
	// inHeaders is set while a part's content is searched for, and headers is what the last such search has read.
	inHeaders bool
	headers   int64
	// kept and nodes are the bytes and the XML nodes that stay in memory.
	kept, nodes int64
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
	m.source = &watchedReader{Reader: framingReader{body, m}}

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
	for start := BareID(parameters["start"]); ; {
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
	data, err := io.ReadAll(io.LimitReader(xmlReader{r, m}, MaxEnvelope+1))
	if len(data) > MaxEnvelope {
		return nil, Errorf(InvalidHeader, "the envelope is larger than %d bytes", MaxEnvelope)
	}
	return data, m.explain(err)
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
	m.inHeaders, m.headers = true, 0
	raw, err := m.parts.NextRawPart()
	m.inHeaders = false
	if err == io.EOF { // A wrapped EOF is a missing last boundary.
		m.parts = nil
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, m.explain(err)
	}
	part := &attachment{id: BareID(raw.Header.Get("Content-ID")), contentType: raw.Header.Get("Content-Type")}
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
	if err := m.keepHeaders(raw.Header); err != nil {
		return nil, nil, err
	}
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

// BareID returns a Content-ID without its angle brackets.
func BareID(header string) string { return strings.Trim(header, "<> \t") }

func skipByteOrderMark(r io.Reader) *bufio.Reader {
	const mark = "\uFEFF"
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(len(mark)); string(start) == mark {
		_, _ = buffered.Discard(len(mark))
	}
	return buffered
}
