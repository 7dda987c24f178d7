package engine

import (
	"context"
	"io"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
)

// uploadBytes holds how much each sender has in files that are not yet messages.
type uploadBytes struct {
	mu       sync.Mutex
	bySender map[string]int64
}

// add returns the sender's new total.
func (u *uploadBytes) add(sender string, size int64) int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.bySender == nil {
		u.bySender = map[string]int64{}
	}
	total := u.bySender[sender] + size
	if total == 0 {
		delete(u.bySender, sender)
	} else {
		u.bySender[sender] = total
	}
	return total
}

// checkUploadShare refuses more bytes if what is under way would then hold more than it leaves free.
// No quota applies to an upload, since it may turn out to be a repeat.
func (e *Engine) checkUploadShare(underWay, more int64) error {
	// The journal's own refusal says more about a disk that is full.
	if headroom := e.journal.Headroom(); underWay+more <= headroom-more || headroom < more {
		return nil
	}
	var free int64
	if err := e.view(func(r store.Reader) { free = e.freeSpace(r) }); err != nil {
		return err
	}
	if underWay+more > free-more {
		return hop.Errorf(hop.QuotaExceeded, "%d bytes are under way, and more would exceed the sender's share of the node's disk", underWay)
	}
	return nil
}

// An upload counts what is read from it against its sender's share of the disk.
type upload struct {
	engine *Engine
	sender string
	source io.Reader
	size   int64
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.source.Read(p)
	more := int64(n)
	u.size += more
	total := u.engine.uploads.bytes.add(u.sender, more)
	if refusal := u.engine.checkUploadShare(total-more, more); refusal != nil && more > 0 {
		return 0, sourceError{refusal}
	}
	return n, err
}

func (e *Engine) spoolWithinShare(ctx context.Context, sender string, r io.Reader) (link.Payload, func(), error) {
	counted := &upload{engine: e, sender: sender, source: r}
	room, buffer := e.memory.Transfers.Empty(e.rules().uploader(sender)), memory.Small
	defer room.Release()
	if room.Resize(fileBuffer) {
		buffer = fileBuffer
	}
	payload, releaseFile, err := e.spoolToFile(ctx, counted, buffer)
	uncount := sync.OnceFunc(func() { e.uploads.bytes.add(sender, -counted.size) })
	if err != nil {
		uncount()
		return nil, nil, err
	}
	return payload, func() {
		releaseFile()
		uncount()
	}, nil
}
