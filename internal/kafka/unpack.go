package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

// xerialMagic begins snappy in the Java client's framing: a header, and blocks that each follow their length.
const xerialMagic, xerialHeaderSize = "\x82SNAPPY\x00", 16

var errDoesNotFit = errors.New("the batch does not fit")

// unpacking lets one batch be unpacked at a time, since a decoder takes up to 8 MiB while it works.
var unpacking sync.Mutex

// An unpacker decompresses batches into a given amount of memory. The client's own takes what a batch asks for.
// Its zero value is ready for use.
type unpacker struct {
	gzip gzip.Reader
	lz4  *lz4.Reader
	zstd *zstd.Decoder
}

// unpack fails with errDoesNotFit if the batch has more than room bytes.
func (u *unpacker) unpack(packed []byte, codec kgo.CompressionCodecType, room int64) ([]byte, error) {
	unpacking.Lock()
	defer unpacking.Unlock()
	switch codec {
	case kgo.CodecGzip:
		if err := u.gzip.Reset(bytes.NewReader(packed)); err != nil {
			return nil, err
		}
		return readWithin(&u.gzip, room)
	case kgo.CodecLz4:
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(bytes.NewReader(packed))
		defer u.lz4.Reset(nil) // This gives its buffers back.
		return readWithin(u.lz4, room)
	case kgo.CodecZstd:
		return u.unpackZstd(packed, room)
	case kgo.CodecSnappy:
		return unpackSnappy(packed, room)
	default:
		return nil, fmt.Errorf("compression %d is unknown", codec)
	}
}

func readWithin(r io.Reader, room int64) ([]byte, error) {
	// One byte more tells a batch that just fits from one that does not.
	out := make([]byte, room+1)
	for size := 0; ; {
		n, err := r.Read(out[size:])
		size += n
		switch {
		case size == len(out):
			return nil, errDoesNotFit
		case errors.Is(err, io.EOF):
			return out[:size], nil
		case err != nil:
			return nil, err
		}
	}
}

func (u *unpacker) unpackZstd(packed []byte, room int64) (out []byte, err error) {
	if u.zstd == nil {
		u.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
	}
	out, err = u.zstd.DecodeAll(packed, make([]byte, 0, room))
	if err != nil {
		// The decoder does not always tell a lack of room from damage. A broker takes no damaged batch.
		return nil, errDoesNotFit
	}
	return out, nil
}

func unpackSnappy(packed []byte, room int64) ([]byte, error) {
	out := make([]byte, 0, room)
	if len(packed) <= xerialHeaderSize || !bytes.HasPrefix(packed, []byte(xerialMagic)) {
		return appendSnappyBlock(out, packed)
	}
	for rest := packed[xerialHeaderSize:]; len(rest) > 0; {
		if len(rest) < 4 || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		var err error
		out, err = appendSnappyBlock(out, rest[4:end])
		if err != nil {
			return nil, err
		}
		rest = rest[end:]
	}
	return out, nil
}

// appendSnappyBlock keeps within the capacity of out.
func appendSnappyBlock(out, block []byte) ([]byte, error) {
	size, err := s2.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	end := len(out) + size
	if end > cap(out) {
		return nil, errDoesNotFit
	}
	_, err = s2.Decode(out[len(out):end], block)
	return out[:end], err
}
