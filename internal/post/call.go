package post

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// stride is how many bytes earn a call its timeout again. So a large payload has time in
// proportion to its size, and a receiver that stalls is still noticed within one timeout.
const stride = 1 << 20

var errTimeout = errors.New("the call timed out")

// A call is one attempt's deadline, and what the transport's goroutines learn during it.
type call struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	timer   *time.Timer

	connected atomic.Bool
	// unread is why the stored payload could not be read.
	unread atomic.Pointer[error]
}

func startCall(ctx context.Context, timeout time.Duration) *call {
	c := &call{timeout: timeout}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.timer = time.AfterFunc(timeout, func() { c.cancel(errTimeout) })
	return c
}

func (c *call) end() {
	c.cancel(nil)
	c.timer.Stop()
}

func (c *call) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) { c.connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) {
			c.connected.Store(true)
			// The time that the node took to find a descriptor is not the receiver's.
			if c.ctx.Err() == nil {
				c.timer.Reset(c.timeout)
			}
		},
	}
}

func (c *call) open(payload Body) (io.ReadCloser, error) {
	if payload.Size() == 0 {
		return http.NoBody, nil
	}
	if data, inMemory := payload.Bytes(); inMemory && len(data) <= stride {
		// The transport knows this type, and writes it in one piece with the header.
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	file, err := payload.Open(0)
	if err != nil {
		c.unread.Store(&err)
		return nil, err
	}
	return &body{meter{call: c, r: file}, file}, nil
}

// A meter moves the call's deadline as bytes pass.
type meter struct {
	call  *call
	r     io.Reader
	moved int
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.moved += n; m.moved >= stride && m.call.ctx.Err() == nil {
		m.moved = 0
		m.call.timer.Reset(m.call.timeout)
	}
	return n, err
}

// A body is a payload in a file. It tells the disk's faults from the network's.
type body struct {
	meter
	io.Closer
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.meter.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.call.unread.Store(new(err))
	}
	return n, err
}
