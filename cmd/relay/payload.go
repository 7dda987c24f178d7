package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
)

const (
	standardInput = "-"
	maxInMemory   = 1 << 20
)

// A payload can be read again and again, and its digest is known before it is sent.
type payload struct {
	// name is empty for a pipe, whose name says nothing of it.
	name   string
	data   io.ReaderAt
	size   int64
	digest hop.Digest
	close  func()
}

func openPayload(command *cobra.Command, path string) (*payload, error) {
	ctx := command.Context()
	if path == standardInput {
		return spool(ctx, command.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		defer file.Close()
		return spool(ctx, file)
	}
	p := &payload{name: filepath.Base(path), data: file, close: func() { _ = file.Close() }}
	bar := newProgress(command.ErrOrStderr(), "reading "+p.name, info.Size())
	defer bar.end()
	return p, p.measure(ctx, bar, file)
}

// spool keeps a stream in memory if it is small, and otherwise in a temporary file.
func spool(ctx context.Context, stream io.Reader) (*payload, error) {
	var head bytes.Buffer
	p := &payload{close: func() {}}
	if err := p.measure(ctx, &head, io.LimitReader(stream, maxInMemory+1)); err != nil {
		return nil, err
	}
	if p.data = bytes.NewReader(head.Bytes()); p.size <= maxInMemory {
		return p, nil
	}
	file, err := os.CreateTemp("", "relay-*")
	if err != nil {
		return nil, err
	}
	// Where an open file can lose its name, not even a kill leaves the payload behind.
	named := os.Remove(file.Name()) != nil
	p = &payload{data: file, close: func() {
		if _ = file.Close(); named {
			_ = os.Remove(file.Name())
		}
	}}
	return p, p.measure(ctx, file, io.MultiReader(&head, stream))
}

// measure copies a stream to learn its size and digest, and closes the payload if that fails.
// It leaves the copy behind when ctx ends, since a read from a pipe cannot be interrupted.
func (p *payload) measure(ctx context.Context, into io.Writer, stream io.Reader) (err error) {
	var size int64
	hash, ended := sha256.New(), make(chan error, 1)
	go func() {
		var err error
		size, err = io.Copy(io.MultiWriter(hash, into), stream)
		ended <- err
	}()
	select {
	case err = <-ended:
		p.size, p.digest = size, hop.Digest(hash.Sum(nil))
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		p.close()
	}
	return err
}

func (p *payload) reader() io.Reader { return io.NewSectionReader(p, 0, p.size) }

// ReadAt is only asked for bytes that were there when the payload was measured.
func (p *payload) ReadAt(buffer []byte, offset int64) (int, error) {
	n, err := p.data.ReadAt(buffer, offset)
	if n < len(buffer) && errors.Is(err, io.EOF) {
		err = errors.New("the file shrank while it was being sent")
	}
	return n, err
}
