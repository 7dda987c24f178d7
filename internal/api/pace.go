package api

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/memory"
)

// A pace is the least that a client must send or take: so many bytes in each period.
// A fixed deadline would either cut off a large payload or let a trickle hold on for hours.
type pace struct {
	bytes  int
	period time.Duration
}

var defaultPace = pace{32 << 10, 30 * time.Second}

// unreadBodyPatience bounds the server's wait for a body that no handler reads. It waits in order to use the
// connection again, and meanwhile that connection counts against no party.
const unreadBodyPatience = time.Second

// An exchange is one request and its answer, both held to a pace. Reading it reads the request's body.
//
// Errors in setting a deadline are dropped: either the connection is gone, which the next read or
// write shows, or the server that embeds the handler has no deadlines to set.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	pace    pace
	account
	// confirmCaller, if set, fails once a reload has removed the caller's credential.
	confirmCaller func() error

	// The bytes left until the deadline moves.
	readDue, writeDue int
	// readErr is io.EOF or a *hop.Error.
	readErr error
	// readEnded is set with readErr. A handler that passes the body on may leave a reader behind.
	readEnded atomic.Bool
}

func (x *exchange) Read(p []byte) (int, error) {
	// Once the body has ended, net/http watches the connection, and a deadline would cancel the request.
	if x.readErr != nil {
		return 0, x.readErr
	}
	if x.request.Body == nil || x.request.Body == http.NoBody {
		return 0, io.EOF
	}
	if x.readDue <= 0 {
		x.readDue = x.pace.bytes
		_ = http.NewResponseController(x.ResponseWriter).SetReadDeadline(time.Now().Add(x.pace.period))
	}
	// A chunked body fills all of p before it returns.
	n, err := x.request.Body.Read(p[:min(len(p), x.readDue)])
	x.readDue -= n
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		// A slow sender chooses when its body ends, and so when its request takes effect.
		x.readErr = cmp.Or(x.checkCaller(), io.EOF)
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.readErr = hop.Errorf(tooSlow, "the body must arrive at %d bytes in %s or faster", x.pace.bytes, x.pace.period)
	case errors.Is(err, io.ErrUnexpectedEOF):
		x.readErr = invalid("the body was cut off before its end")
	default:
		x.readErr = invalid("the body could not be read: %v", err)
	}
	x.readEnded.Store(x.readErr != nil)
	return n, x.readErr
}

// boundUnreadBody holds until the handler begins to read. It does nothing on a server of the program's own,
// which may speak HTTP/2, where a deadline that has passed cannot be moved.
func (x *exchange) boundUnreadBody() {
	if x.connection() != nil && x.request.ContentLength != 0 && !x.readEnded.Load() {
		_ = http.NewResponseController(x.ResponseWriter).SetReadDeadline(time.Now().Add(unreadBodyPatience))
	}
}

func (x *exchange) checkCaller() error {
	if x.confirmCaller == nil {
		return nil
	}
	return x.confirmCaller()
}

func (x *exchange) Write(p []byte) (written int, err error) {
	for err == nil && written < len(p) {
		if x.writeDue <= 0 {
			x.extendWrite()
		}
		var n int
		n, err = x.ResponseWriter.Write(p[written:min(len(p), written+x.writeDue)])
		written += n
		x.writeDue -= n
		// A slow reader chooses how long its download lasts, and that must not be longer than its credential.
		if err == nil && x.writeDue == 0 {
			err = x.checkCaller()
		}
	}
	return written, err
}

func (x *exchange) extendWrite() {
	x.writeDue = x.pace.bytes
	_ = http.NewResponseController(x.ResponseWriter).SetWriteDeadline(time.Now().Add(x.pace.period))
}

// FlushError is what http.ResponseController calls. The handler may wait before it writes again,
// and that time is not the client's.
func (x *exchange) FlushError() error {
	x.extendWrite()
	controller := http.NewResponseController(x.ResponseWriter)
	err := controller.Flush()
	x.writeDue = 0
	_ = controller.SetWriteDeadline(time.Time{})
	return err
}

// Flush implements http.Flusher.
func (x *exchange) Flush() { _ = x.FlushError() }

// Unwrap is for http.ResponseController.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// finish bounds what the server still reads and writes when the handler has returned.
func (x *exchange) finish() {
	x.boundUnreadBody()
	if x.writeDue <= 0 {
		x.extendWrite()
	}
}

// readAll returns a body of at most limit bytes, which counts against the caller's memory until the exchange ends.
func (x *exchange) readAll(what string, limit int64) ([]byte, error) {
	if x.request.ContentLength > limit {
		return nil, tooLarge(what, limit)
	}
	var body bytes.Buffer
	size := x.request.ContentLength
	if size < 0 {
		// Most bodies are small, and need no room for the largest.
		if _, err := body.ReadFrom(io.LimitReader(x, min(memory.Small, limit))); err != nil || x.readErr != nil {
			return body.Bytes(), err
		}
		if err := x.holdUnknown(limit); err != nil {
			return nil, err
		}
		return x.readHeld(io.MultiReader(&body, x), what, limit)
	}
	if err := x.hold(size); err != nil {
		return nil, err
	}
	// A gzipped batch has made its claim already, and may have got less than its length.
	if err := x.holdAtLeast(size); err != nil {
		return nil, err
	}
	body.Grow(int(size) + bytes.MinRead)
	_, err := body.ReadFrom(io.LimitReader(x, limit+1))
	if int64(body.Len()) > limit {
		return nil, tooLarge(what, limit)
	}
	return body.Bytes(), err
}

func readAtMost(r io.Reader, what string, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, tooLarge(what, limit)
	}
	return data, err
}

func tooLarge(what string, limit int64) error {
	return hop.Errorf(hop.TooLarge, "%s may have at most %d bytes", what, limit)
}
