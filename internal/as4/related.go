package as4

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math"
	"mime"
	"mime/multipart"
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
)

// maxPartsHeaders bounds what is read in search of all parts' contents, since their headers become the
// envelope's tree. It has room for the 4 KiB that may be read ahead of each part.
const maxPartsHeaders = 512 << 10

// readParts takes a multipart/related payload apart. It fails rather than leave out any content.
func (s *spooled) readParts(ctx context.Context, contentType string, r io.Reader) (parts []ebms.Part, err error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil {
		return nil, err
	}
	left := s.storage.MaxPayload
	ending := &endWatcher{delimiter: "\n--" + parameters["boundary"]}
	source := &io.LimitedReader{R: io.TeeReader(r, ending)}
	all := multipart.NewReader(source, parameters["boundary"])
	for headersLeft := int64(maxPartsHeaders); ; {
		source.N = headersLeft
		next, err := all.NextRawPart()
		headersLeft, source.N = source.N, math.MaxInt64
		if headersLeft == 0 {
			return nil, hop.Errorf(hop.TooLarge, "the headers of the payload's parts are too long")
		}
		if err == io.EOF { // a payload that is cut off in a part's content gives a wrapped io.EOF
			break
		}
		if err != nil {
			return nil, err
		}
		if len(parts) == ebms.MaxParts {
			return nil, hop.Errorf(hop.TooLarge, "the payload has more than %d parts", ebms.MaxParts)
		}
		part, err := s.readPart(ctx, next)
		if err != nil {
			return nil, err
		}
		if left -= part.Payload.Size(); left < 0 {
			return nil, hop.Errorf(hop.TooLarge, "the parts are larger than %d bytes once decompressed", s.storage.MaxPayload)
		}
		parts = append(parts, part)
	}
	if _, err := io.Copy(io.Discard, source); err != nil {
		return nil, err
	}
	switch {
	case len(parts) == 0:
		return nil, hop.Errorf(hop.ConversionFailed, "the %s payload has no part", relatedType)
	case !ending.closed:
		return nil, hop.Errorf(hop.ConversionFailed, "the payload is cut off before its closing boundary")
	case ending.reopened:
		return nil, hop.Errorf(hop.ConversionFailed, "the payload has a part after its closing boundary")
	}
	return rootFirst(parts, ebms.BareID(parameters["start"]))
}

func (s *spooled) readPart(ctx context.Context, raw *multipart.Part) (part ebms.Part, err error) {
	part = ebms.Part{ContentID: ebms.BareID(raw.Header.Get("Content-Id")), ContentType: raw.Header.Get("Content-Type"), Filename: raw.FileName()}
	if part.Properties, err = decodeProperties("a part's "+partPropertiesHeader, raw.Header.Get(partPropertiesHeader)); err != nil {
		return part, err
	}
	for _, name := range slices.Sorted(maps.Keys(raw.Header)) {
		value := strings.Join(raw.Header[name], ", ")
		switch name {
		case "Content-Id", "Content-Type", "Content-Disposition", partPropertiesHeader: // These are read above.
		case "Content-Transfer-Encoding", "Content-Length", "Mime-Version": // These are only about the framing.
		case "Content-Encoding":
			if value != "" && !strings.EqualFold(value, "identity") {
				return part, hop.Errorf(hop.ConversionFailed, "AS4 cannot carry a part with the content encoding %.64q", value)
			}
		default:
			part.Properties = append(part.Properties, ebms.Property{Name: name, Value: value})
		}
	}
	content, err := ebms.Content(raw)
	if err != nil {
		return part, err
	}
	part.Payload, err = s.keep(ctx, content)
	return part, err
}

// rootFirst moves the part that start names to the front, since ebMS has no other way to mark it.
func rootFirst(parts []ebms.Part, start string) ([]ebms.Part, error) {
	if start == "" {
		return parts, nil
	}
	i := slices.IndexFunc(parts, func(p ebms.Part) bool { return p.ContentID == start })
	if i < 0 {
		return nil, hop.Errorf(hop.ConversionFailed, "the content type's start is %.100q, which no part has as its Content-Id", start)
	}
	return slices.Concat(parts[i:i+1], parts[:i], parts[i+1:]), nil
}

// An endWatcher notices a boundary that follows the closing one, where a multipart.Reader looks no further.
type endWatcher struct {
	delimiter string
	// unsearched may hold the beginning of a boundary.
	unsearched       []byte
	closed, reopened bool
}

func (w *endWatcher) Write(p []byte) (int, error) {
	closing := []byte(w.delimiter + "--")
	w.unsearched = append(w.unsearched, p...)
	text := w.unsearched
	if !w.closed {
		if _, after, found := bytes.Cut(text, closing); found {
			text, w.closed = after, true
		}
	}
	if w.closed && bytes.Contains(text, []byte(w.delimiter)) {
		w.reopened = true
	}
	w.unsearched = append(w.unsearched[:0], text[max(len(text)-len(closing), 0):]...)
	return len(p), nil
}
