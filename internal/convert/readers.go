package convert

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/relay/relay/hop"
)

type readCloser struct {
	io.Reader
	io.Closer
}

// A sourceError is a fault of the disk or the end of the context, and no fault of the payload's content.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

type sourceReader struct{ r io.Reader }

func (s sourceReader) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}

// A stoppableReader fails once its context has ended.
type stoppableReader struct {
	ctx context.Context
	r   io.Reader
}

func (s stoppableReader) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, sourceError{err}
	}
	return s.r.Read(p)
}

// An explained error has been described by the step that met it, so later steps pass it on.
type explained struct{ error }

func explain(fault string, err error) error {
	if errors.As(err, new(explained)) || errors.As(err, new(sourceError)) {
		return err
	}
	return explained{fmt.Errorf("%s: %w", fault, err)}
}

type explainingReader struct {
	r     io.Reader
	fault string
}

func (e explainingReader) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = explain(e.fault, err)
	}
	return n, err
}

// Capped returns a reader that fails with excess once r has given more than limit bytes.
func Capped(r io.Reader, limit int64, excess error) io.Reader {
	return &cappedReader{r: r, limit: limit, excess: excess}
}

type cappedReader struct {
	r           io.Reader
	read, limit int64
	excess      error
}

func (c *cappedReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	if c.read += int64(n); c.read > c.limit {
		return 0, c.excess
	}
	return n, err
}

// A streamed payload is too large for memory, and is converted again each time that it is read.
type streamed struct {
	conversion *conversion
	size       int64
	digest     hop.Digest
}

func (s *streamed) Size() int64           { return s.size }
func (s *streamed) Digest() hop.Digest    { return s.digest }
func (s *streamed) Bytes() ([]byte, bool) { return nil, false }

func (s *streamed) Open(offset int64) (io.ReadCloser, error) {
	converted, err := s.conversion.open()
	if err != nil {
		return nil, asDamage(err)
	}
	r := &verifyingReader{r: converted, left: s.size, want: s.digest, hash: sha256.New()}
	if _, err := io.CopyN(io.Discard, r, min(offset, s.size)); err != nil {
		converted.Close()
		return nil, err
	}
	return readCloser{r, converted}, nil
}

var errDamaged = hop.Errorf(hop.Damaged, "the stored payload no longer converts to what it did")

// asDamage classifies an error in a conversion that has succeeded before.
func asDamage(err error) error {
	if unread, ok := errors.AsType[sourceError](err); ok {
		return unread.error
	}
	return errDamaged
}

// A verifyingReader withholds the last bytes of a result that has changed. The source's own check
// may come too late for that, since gzip ends with bytes that give no output.
type verifyingReader struct {
	r    io.Reader
	left int64
	want hop.Digest
	hash hash.Hash
	err  error
}

func (v *verifyingReader) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err := v.r.Read(p[:min(int64(len(p)), v.left)])
	v.hash.Write(p[:n])
	switch v.left -= int64(n); {
	case v.left == 0 && hop.Digest(v.hash.Sum(nil)) == v.want:
		v.err = io.EOF
	case v.left == 0 || err != nil:
		v.err = asDamage(err)
		return 0, v.err
	}
	return n, nil
}
