package ebms

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/relay/relay/internal/link"
)

// Setting up either costs more than using it on a small part.
var (
	compressors = sync.Pool{New: func() any {
		c := &compressor{}
		c.zipper = gzip.NewWriter(&c.zipped)
		return c
	}}
	decompressors = sync.Pool{New: func() any { return new(gzip.Reader) }}
)

// A compressor reads as the gzip of its source. It compresses in blocks of one size, so that the
// result does not depend on how the source was cut into reads.
type compressor struct {
	source io.Reader
	zipper *gzip.Writer
	zipped bytes.Buffer
	block  [64 << 10]byte
}

func (c *compressor) Read(p []byte) (int, error) {
	for c.zipped.Len() == 0 && c.source != nil {
		n, err := io.ReadFull(c.source, c.block[:])
		_, _ = c.zipper.Write(c.block[:n]) // A bytes.Buffer takes everything.
		if err == io.EOF || err == io.ErrUnexpectedEOF {
			c.source = nil
			_ = c.zipper.Close()
		} else if err != nil {
			return 0, err
		}
	}
	return c.zipped.Read(p)
}

func (h *held) compress(ctx context.Context, plain link.Payload) (zipped link.Payload, err error) {
	err = h.withContent(ctx, plain, func(r io.Reader) error {
		c := compressors.Get().(*compressor)
		defer compressors.Put(c)
		c.zipped.Reset()
		c.zipper.Reset(&c.zipped)
		c.source = r
		zipped, err = h.keep(ctx, c, -1)
		c.source = nil
		return err
	})
	return zipped, err
}

// decompress takes what it yields from *left.
func (h *held) decompress(ctx context.Context, zipped link.Payload, left *int64) (plain link.Payload, err error) {
	err = h.withContent(ctx, zipped, func(r io.Reader) error {
		unzipper := decompressors.Get().(*gzip.Reader)
		defer decompressors.Put(unzipper)
		if err := unzipper.Reset(r); err != nil {
			return err
		}
		plain, err = h.keep(ctx, cappedReader{unzipper, left, func() error {
			return Errorf(DecompressionFailure, "the payloads are larger than %d bytes once decompressed", h.maxPayload())
		}}, -1)
		return err
	})
	return plain, orCode(err, DecompressionFailure, "a part cannot be decompressed")
}
