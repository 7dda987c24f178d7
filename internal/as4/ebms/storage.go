package ebms

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// Storage is where parts are kept while a message is packed or read. The zero value keeps them in memory.
type Storage struct {
	// Spool is as in link.Intake. It is also given parts as they travel, which may be a little
	// larger than their payloads. If it fails with hop.TooLarge the refusal is EBMS:0010, and
	// otherwise EBMS:0004; either wraps its error.
	Spool func(ctx context.Context, r io.Reader, size int64) (p link.Payload, release func(), err error)
	// MaxPayload bounds the payloads of a received message together, after decompression.
	MaxPayload int64
	// Hold, if set, is asked for room as a message is read, with what its envelope and MIME headers take so far.
	Hold func(bytes int64) bool
	// Turn, if set, waits until a stored part of that size may be worked on. No turn waits for the network.
	Turn func(ctx context.Context, size int64) (end func(), err error)
}

func (s Storage) maxPayload() int64 { return cmp.Or(s.MaxPayload, DefaultMaxPayload) }

// held is the storage of one message.
type held struct {
	Storage
	releases []func()
}

// keep stores r until release. An error of r comes back as it is.
func (h *held) keep(ctx context.Context, r io.Reader, size int64) (link.Payload, error) {
	if h.Spool == nil {
		data, err := io.ReadAll(r)
		return link.Bytes(data), err
	}
	source := &watchedReader{Reader: r}
	payload, release, err := h.Spool(ctx, source, size)
	if err == nil {
		h.releases = append(h.releases, release)
		return payload, nil
	}
	if source.err != nil {
		return nil, source.err
	}
	if refusal, ok := errors.AsType[*hop.Error](err); ok && refusal.Code == hop.TooLarge {
		return nil, Errorf(ProcessingModeMismatch, "a part is too large").because(err)
	}
	return nil, errStorage(err)
}

func (h *held) release() {
	for _, release := range h.releases {
		release()
	}
	h.releases = nil
}

func errStorage(cause error) error { return Errorf(Other, "storage failed").because(cause) }

// withContent calls use with a stored payload's bytes, in its turn. Their errors are marked as the storage's,
// so that a bad disk is never blamed on the message.
func (s Storage) withContent(ctx context.Context, p link.Payload, use func(io.Reader) error) error {
	if s.Turn != nil {
		end, err := s.Turn(ctx, p.Size())
		if err != nil {
			return Errorf(Other, "too many parts are under way").because(err)
		}
		defer end()
	}
	r, err := p.Open(0)
	if err != nil {
		return errStorage(err)
	}
	defer r.Close()
	source := &watchedReader{Reader: r}
	if err = use(source); source.err != nil {
		return errStorage(source.err)
	}
	return err
}

// watchedReader remembers a failure, which the layers above it may reword or hide.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}

// cappedReader fails once more than *left bytes have been read. Readers may share an allowance.
type cappedReader struct {
	io.Reader
	left     *int64
	exceeded func() error
}

func (c cappedReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if *c.left -= int64(n); *c.left < 0 {
		return 0, c.exceeded()
	}
	return n, err
}
