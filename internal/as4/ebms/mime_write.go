package ebms

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime"
	"sync"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/link"
)

// Packed is a message ready to be the body of an HTTP request or response.
type Packed struct {
	ContentType string
	Size        int64
	// Envelope is the SOAP envelope. For a message without attachments it is the whole body.
	Envelope []byte
	// References are what the signature covers, and what a receipt must repeat.
	References []wssec.Reference

	pieces  []link.Payload
	storage held
}

// Open returns the body's Size bytes, and may be called many times.
func (p *Packed) Open() io.ReadCloser { return &piecesReader{rest: p.pieces} }

// Close releases the storage of the message's parts.
func (p *Packed) Close() { p.storage.release() }

func (p *Packed) frame(attachments []*attachment) {
	const envelopeType = soapType + "; charset=UTF-8"
	envelope := link.Bytes(p.Envelope)
	if len(attachments) == 0 {
		p.ContentType = envelopeType
		p.add(envelope)
		return
	}
	// No content can hold a boundary that is a hash of all content.
	sum := sha256.New()
	fmt.Fprint(sum, envelope.Digest())
	for _, a := range attachments {
		fmt.Fprint(sum, a.content.Digest())
	}
	boundary := fmt.Sprintf("relay-%x", sum.Sum(nil)[:20])
	p.ContentType = fmt.Sprintf(`multipart/related; boundary="%s"; type="%s"`, boundary, soapType)
	const opening = "--%s\r\nContent-Type: %s\r\nContent-Transfer-Encoding: binary\r\n"
	p.add(link.Bytes(fmt.Appendf(nil, opening+"\r\n", boundary, envelopeType)), envelope)
	for _, a := range attachments {
		head := fmt.Appendf(nil, "\r\n"+opening+"Content-ID: <%s>\r\n", boundary, cmp.Or(a.contentType, binaryType), a.id)
		if a.filename != "" {
			head = fmt.Appendf(head, "Content-Disposition: %s\r\n", mime.FormatMediaType("attachment", map[string]string{"filename": a.filename}))
		}
		p.add(link.Bytes(append(head, "\r\n"...)), a.content)
	}
	p.add(link.Bytes(fmt.Appendf(nil, "\r\n--%s--\r\n", boundary)))
}

func (p *Packed) add(pieces ...link.Payload) {
	for _, piece := range pieces {
		p.pieces, p.Size = append(p.pieces, piece), p.Size+piece.Size()
	}
}

// piecesReader reads payloads one after another. An HTTP client may close a body while another
// goroutine reads it, so Close only marks the end and whoever is last closes the open piece.
type piecesReader struct {
	mu      sync.Mutex
	rest    []link.Payload
	current io.ReadCloser
	closed  bool
}

func (r *piecesReader) Read(p []byte) (n int, err error) {
	r.mu.Lock()
	current, closed := r.current, r.closed
	r.current = nil
	r.mu.Unlock()
	if closed {
		return 0, io.ErrClosedPipe
	}
	for n == 0 && err == nil && len(p) > 0 {
		if current == nil {
			if len(r.rest) == 0 {
				return 0, io.EOF
			}
			if current, err = r.rest[0].Open(0); err != nil {
				return 0, err
			}
			r.rest = r.rest[1:]
		}
		if n, err = current.Read(p); errors.Is(err, io.EOF) {
			current, err = nil, current.Close()
		}
	}
	r.mu.Lock()
	r.current, closed = current, r.closed
	r.mu.Unlock()
	if closed {
		r.Close()
	}
	return n, err
}

func (r *piecesReader) Close() error {
	r.mu.Lock()
	current := r.current
	r.current, r.closed = nil, true
	r.mu.Unlock()
	if current == nil {
		return nil
	}
	return current.Close()
}
