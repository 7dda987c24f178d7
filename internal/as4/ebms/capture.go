package ebms

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"mime"
	"net/http/httputil"
	"net/textproto"
	"regexp"
	"strings"
)

var (
	startLine  = regexp.MustCompile(`^(?:HTTP/\S+ \d+[^\n]*|[A-Z]+ \S+ HTTP/[^\n]*)\n`)
	headerLine = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*:`)
	chunkSize  = regexp.MustCompile(`^[0-9A-Fa-f]+\r\n`)
)

// ReadCapture is Read for a saved message: bare XML, a bare MIME body, or either after HTTP headers.
func ReadCapture(ctx context.Context, capture []byte, storage Storage) (*Received, error) {
	body := trimCapture(capture)
	body = body[len(startLine.Find(body)):]
	var contentType string
	if headerLine.Match(body) {
		rest := bufio.NewReader(bytes.NewReader(body))
		header, err := textproto.NewReader(rest).ReadMIMEHeader()
		if err != nil {
			return nil, orCode(err, MimeInconsistency, "the headers")
		}
		contentType = header.Get("Content-Type")
		body, _ = io.ReadAll(rest) // It is in memory.
		// Most tools save the header but take the chunks apart.
		if strings.EqualFold(header.Get("Transfer-Encoding"), "chunked") && chunkSize.Match(body) {
			if body, err = io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(body))); err != nil {
				return nil, orCode(err, MimeInconsistency, "the chunks")
			}
		}
		body = trimCapture(body)
	}
	if contentType == "" {
		contentType = soapType
		if rest, ok := bytes.CutPrefix(body, []byte("--")); ok {
			boundary, _, _ := bytes.Cut(rest, []byte("\n"))
			contentType = mime.FormatMediaType("multipart/related", map[string]string{"boundary": string(bytes.TrimSpace(boundary))})
		}
	}
	return Read(ctx, contentType, bytes.NewReader(body), storage)
}

func trimCapture(data []byte) []byte { return bytes.TrimLeft(data, "\uFEFF \t\r\n") }
