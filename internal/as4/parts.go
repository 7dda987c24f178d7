package as4

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/convert"
	"github.com/relay/relay/internal/link"
)

// A message with one part has that as its payload. One with several has them in a MIME payload of this type.
const (
	relatedType          = "multipart/related"
	partPropertiesHeader = "As4-Part-Properties"
)

func isRelated(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), relatedType)
}

// spooled holds payloads until release.
type spooled struct {
	storage  ebms.Storage
	releases []func()
}

func (s *spooled) keep(ctx context.Context, r io.Reader) (link.Payload, error) {
	payload, release, err := s.storage.Spool(ctx, r, -1)
	if err == nil {
		s.releases = append(s.releases, release)
	}
	return payload, err
}

func (s *spooled) release() {
	for _, release := range s.releases {
		release()
	}
}

// join gives a submission its payload. The same parts always make the same bytes, or a repeat would not be known.
func (s *spooled) join(ctx context.Context, parts []ebms.Part, into *link.Submission) (err error) {
	switch {
	case len(parts) == 0:
		into.Payload = link.Bytes(nil)
		return nil
	case len(parts) == 1 && !isRelated(parts[0].ContentType):
		part := parts[0]
		into.Payload, into.ContentType = part.Payload, part.ContentType
		into.Properties[contentIDProperty], into.Properties[filenameProperty] = carriable(part.ContentID), carriable(part.Filename)
		into.Properties[partPropertiesProperty] = encodeProperties(part.Properties)
		return nil
	}
	// No part can hold a boundary that is a hash of them all.
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprint(sum, part.Payload.Digest())
	}
	boundary := fmt.Sprintf("parts-%x", sum.Sum(nil)[:20])
	rootType, _, _ := strings.Cut(parts[0].ContentType, ";")
	into.ContentType = mime.FormatMediaType(relatedType, map[string]string{"boundary": boundary, "type": rootType})

	joined, sink := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		sink.CloseWithError(writeParts(sink, boundary, parts))
	}()
	into.Payload, err = s.keep(ctx, joined)
	_ = joined.Close() // ends the writer, if it was not read to its end
	<-written
	return err
}

// carriable drops text that no header could hold.
func carriable(text string) string {
	if (&hop.Envelope{From: "a", To: "b", ContentType: text}).Validate() != nil {
		return ""
	}
	return text
}

func writeParts(sink io.Writer, boundary string, parts []ebms.Part) error {
	w := multipart.NewWriter(sink)
	if err := w.SetBoundary(boundary); err != nil {
		return err
	}
	for _, part := range parts {
		header := textproto.MIMEHeader{"Content-Type": {cmp.Or(carriable(part.ContentType), "application/octet-stream")}}
		if id := carriable(part.ContentID); id != "" {
			header.Set("Content-Id", "<"+id+">")
		}
		if part.Filename != "" {
			header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": part.Filename}))
		}
		if len(part.Properties) > 0 {
			header.Set(partPropertiesHeader, encodeProperties(part.Properties))
		}
		content, err := w.CreatePart(header)
		if err == nil {
			err = withPayload(part.Payload, func(r io.Reader) error {
				_, err := io.Copy(content, r)
				return err
			})
		}
		if err != nil {
			return err
		}
	}
	return w.Close()
}

// A storageError is the disk's fault, not the payload's.
type storageError struct{ error }

func (e storageError) Unwrap() error { return e.error }

type storedReader struct{ io.Reader }

func (s storedReader) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = storageError{err}
	}
	return n, err
}

func withPayload(p link.Payload, use func(io.Reader) error) error {
	r, err := p.Open(0)
	if err != nil {
		return storageError{err}
	}
	defer r.Close()
	return use(storedReader{r})
}

// split undoes join.
func (s *spooled) split(ctx context.Context, m *link.Message) (parts []ebms.Part, err error) {
	if m.Payload.Size() == 0 && m.ContentType == "" {
		return nil, nil
	}
	if !isRelated(m.ContentType) && m.ContentEncoding == "" {
		return singlePart(m, m.Payload)
	}
	err = withPayload(m.Payload, func(stored io.Reader) error {
		if parts, err = s.decode(ctx, m, stored); err != nil {
			return err
		}
		// Damage shows only at the payload's very end.
		_, err = io.Copy(io.Discard, stored)
		return err
	})
	if err != nil && hop.CodeOf(err) == "" && !errors.As(err, new(storageError)) {
		err = hop.Errorf(hop.ConversionFailed, "the payload is not what its content type and encoding say")
	}
	return parts, err
}

func (s *spooled) decode(ctx context.Context, m *link.Message, r io.Reader) (_ []ebms.Part, err error) {
	if m.ContentEncoding != "" {
		if r, err = gzip.NewReader(r); err != nil {
			return nil, err
		}
		limit := convert.GrowthLimit(m.Payload.Size())
		r = convert.Capped(r, limit, hop.Errorf(hop.ConversionFailed, "the payload unpacks to more than %d bytes, which is out of proportion to its size", limit))
	}
	if isRelated(m.ContentType) {
		return s.readParts(ctx, m.ContentType, r)
	}
	payload, err := s.keep(ctx, r)
	if err != nil {
		return nil, err
	}
	return singlePart(m, payload)
}

func singlePart(m *link.Message, payload link.Payload) ([]ebms.Part, error) {
	properties, err := decodeProperties("the property "+partPropertiesProperty, m.Properties[partPropertiesProperty])
	return []ebms.Part{{
		ContentID: ebms.BareID(m.Properties[contentIDProperty]), ContentType: m.ContentType,
		Filename: m.Properties[filenameProperty], Properties: properties, Payload: payload,
	}}, err
}
