package link

import (
	"bytes"
	"crypto/sha256"
	"io"

	"github.com/relay/relay/hop"
)

// MaxInline is the size above which a payload is never whole in memory.
const MaxInline = 1 << 20

// A Payload is a message's bytes, in memory or in a file.
type Payload interface {
	Size() int64
	Digest() hop.Digest
	// Bytes returns the payload if it is in memory. The caller must not change it.
	Bytes() (data []byte, inMemory bool)
	// Open reads from offset to the end, and may be called many times. Read from offset 0, a file
	// that no longer matches its digest fails with hop.Damaged before its last bytes are given out.
	Open(offset int64) (io.ReadCloser, error)
}

// Bytes returns a Payload that holds data, without copying it.
func Bytes(data []byte) Payload { return &memory{data, sha256.Sum256(data)} }

// ReadAll returns the whole of a payload whose size the caller has checked.
func ReadAll(p Payload) ([]byte, error) {
	if data, ok := p.Bytes(); ok {
		return data, nil
	}
	r, err := p.Open(0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, p.Size())
	_, err = io.ReadFull(r, data)
	return data, err
}

type memory struct {
	data   []byte
	digest hop.Digest
}

func (m *memory) Size() int64           { return int64(len(m.data)) }
func (m *memory) Digest() hop.Digest    { return m.digest }
func (m *memory) Bytes() ([]byte, bool) { return m.data, true }

func (m *memory) Open(offset int64) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m.data[min(offset, m.Size()):])), nil
}
