package engine

import (
	"io"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A recordPayload reads a payload from its record anew for each fragment. An upload lasts for as long as its
// peer likes, and must not keep the payload in memory meanwhile. Its digest is checked when it rejoins its queue.
type recordPayload struct {
	engine *Engine
	ref    Ref
	size   int64
	digest hop.Digest
}

func (p *recordPayload) Size() int64           { return p.size }
func (p *recordPayload) Digest() hop.Digest    { return p.digest }
func (p *recordPayload) Bytes() ([]byte, bool) { return nil, false }

func (p *recordPayload) Open(offset int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(p, offset, p.size-offset)), nil
}

// ReadAt finds the record by its id, since it may have moved.
func (p *recordPayload) ReadAt(into []byte, offset int64) (int, error) {
	var record *store.Record
	err := p.engine.view(func(r store.Reader) {
		if identity := r.Identity(p.ref); identity != nil && identity.Digest == p.digest && !isSettled(r, identity) {
			record = r.Record(identity.Place)
		}
	})
	if err != nil {
		return 0, err
	}
	if record == nil || int64(len(record.Data)) != p.size {
		return 0, hop.Errorf(hop.Damaged, "the payload's record is gone")
	}
	return copy(into, record.Data[offset:]), nil
}
