package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
)

func describePayload(h http.Header, m *link.Message) {
	h.Set("Content-Type", "application/octet-stream")
	envelope.Write(h, &m.Envelope)
	protectPayload(h)
}

// protectPayload sets the headers of an answer whose body another party wrote. A browser must
// not run it under this node's origin, whatever its type.
func protectPayload(h http.Header) {
	h.Set("Content-Disposition", "attachment")
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// writeReply reports whether all of the reply went out.
func (p *partner) writeReply(x *exchange, reply *link.Message) bool {
	describePayload(x.Header(), reply)
	x.Header().Set("Content-Length", strconv.FormatInt(reply.Payload.Size(), 10))
	x.WriteHeader(http.StatusOK)
	body := &payloadReader{payload: reply.Payload}
	defer closePayload(body, reply, &p.log)
	_, err := io.Copy(x, body)
	return err == nil && x.FlushError() == nil
}

// servePayload streams a payload, or one range of it. If reading fails half-way, the answer falls
// short of its Content-Length, which the client sees.
func (x *exchange) servePayload(e *engine.Engine, m *link.Message, log *zerolog.Logger) error {
	h := x.Header()
	describePayload(h, m)
	// These are the bytes that body_base64 would hold, so no client may decode them on the way.
	h.Del("Content-Encoding")
	h.Del(envelope.ContentDigest)
	digest := m.Payload.Digest().String()
	h.Set("Repr-Digest", digest)
	h.Set("Etag", `"`+digest+`"`)
	if strings.Contains(x.request.Header.Get("Range"), ",") {
		// ServeContent would read several ranges in a goroutine that can outlive it.
		x.request.Header.Del("Range")
	}
	body := &payloadReader{payload: m.Payload}
	defer closePayload(body, m, log)
	w := &payloadWriter{exchange: x, engine: e, body: body}
	http.ServeContent(w, x.request, "", time.Time{}, body)
	return w.refusal
}

func closePayload(body *payloadReader, m *link.Message, log *zerolog.Logger) {
	body.close()
	if body.err != nil {
		log.Error().Err(body.err).Str("from", m.From).Str("id", m.ID).Msg("a payload could not be read")
	}
}

// A payloadWriter can still refuse once http.ServeContent has chosen its answer. It holds back that
// function's plain-text errors, for a problem to take their place.
type payloadWriter struct {
	*exchange
	engine  *engine.Engine
	body    *payloadReader
	refusal error
}

func (w *payloadWriter) WriteHeader(status int) {
	size := w.body.payload.Size()
	switch {
	case status == http.StatusRequestedRangeNotSatisfiable:
		w.refusal = hop.Errorf(rangeNotSatisfiable, "the payload has %d bytes", size)
	case status >= http.StatusBadRequest:
		w.refusal = hop.Errorf(hop.Conflict, "the payload does not meet the request's condition")
	case status == http.StatusPartialContent:
		if w.refusal = w.openPart(); w.refusal != nil {
			w.Header().Del("Content-Range")
			w.Header().Del("Content-Length")
		}
	}
	if w.refusal != nil {
		// ServeContent goes on to read, which would convert all that precedes the range.
		w.body.refusal = w.refusal
		return
	}
	w.exchange.WriteHeader(status)
}

func isLastPart(contentRange string, size int64) bool {
	return !strings.HasPrefix(contentRange, "bytes 0-") && strings.HasSuffix(contentRange, fmt.Sprintf("-%d/%d", size-1, size))
}

// openPart does the work for a range that may have to wait for a turn, while the request can still be refused.
// ServeContent has moved the body to the range's beginning.
func (w *payloadWriter) openPart() (err error) {
	ctx, cancel := w.patience()
	defer cancel()
	payload := w.body.payload
	// A part cannot be checked against the digest, but every download in parts needs the last one.
	if isLastPart(w.Header().Get("Content-Range"), payload.Size()) {
		if err := w.engine.CheckPayload(ctx, w.holder, payload); err != nil {
			return err
		}
	}
	w.body.open, err = w.engine.OpenPayload(ctx, w.holder, payload, w.body.offset)
	return err
}

func (w *payloadWriter) Write(p []byte) (int, error) {
	if w.refusal != nil {
		return 0, w.refusal
	}
	return w.exchange.Write(p)
}

// A payloadReader is an io.ReadSeeker that opens its payload where it is first read.
type payloadReader struct {
	payload link.Payload
	offset  int64
	open    io.ReadCloser
	err     error
	// refusal, if set, keeps the payload from being read.
	refusal error
}

func (r *payloadReader) Read(p []byte) (int, error) {
	if r.refusal != nil {
		return 0, r.refusal
	}
	if r.open == nil {
		open, err := r.payload.Open(r.offset)
		if err != nil {
			r.err = err
			return 0, err
		}
		r.open = open
	}
	n, err := r.open.Read(p)
	r.offset += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (r *payloadReader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.payload.Size()
	}
	r.close()
	r.offset = offset
	return offset, nil
}

func (r *payloadReader) close() {
	if r.open != nil {
		_ = r.open.Close() // it was only read
		r.open = nil
	}
}
