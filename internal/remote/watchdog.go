package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// A watchdog ends a request in which nothing has moved for some time.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func watch(ctx context.Context, limit time.Duration) *watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	return &watchdog{ctx, cancel, time.AfterFunc(limit, func() { cancel(fmt.Errorf("nothing has moved for %s", limit)) }), limit}
}

func (d *watchdog) stop() {
	d.timer.Stop()
	d.cancel(nil)
}

// explain marks a failure of the connection as passing, unless waiting cannot cure it.
func (d *watchdog) explain(err error) error {
	if local, ok := errors.AsType[localError](context.Cause(d.ctx)); ok {
		return local.error
	}
	operation, _ := errors.AsType[*net.OpError](err)
	alerted := operation != nil && operation.Op == "remote error" // the server's TLS turned us away
	if alerted || errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
		return err
	}
	return passing{error: err}
}

// A localError is a failure to read what is being sent.
type localError struct{ error }

type upload struct {
	io.Reader
	dog *watchdog
}

func (u upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	u.dog.timer.Reset(u.dog.limit)
	if err != nil && !errors.Is(err, io.EOF) {
		u.dog.cancel(localError{err})
	}
	return n, err
}

type download struct {
	io.ReadCloser
	dog *watchdog
}

func (d download) Read(p []byte) (int, error) {
	d.dog.timer.Reset(d.dog.limit)
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.dog.explain(fmt.Errorf("the answer broke off: %w", err))
	}
	return n, err
}

func (d download) Close() error {
	defer d.dog.stop()
	return d.ReadCloser.Close()
}
