package engine

import (
	"bytes"
	"context"

	"github.com/relay/relay/internal/store"
)

// moveToFile takes a large payload that came whole, as a Kafka record does, out of its record. There it would take
// several times its size in memory, whenever it is written or read. The caller releases it after the write.
func (e *Engine) moveToFile(ctx context.Context, a *arrival) (release func(), err error) {
	if !e.mayFit(a) {
		return func() {}, nil
	}
	file, release, err := e.spoolToFile(ctx, bytes.NewReader(a.record.Data), fileBuffer)
	if err != nil {
		return nil, err
	}
	a.record.Data = nil
	return release, attach(&a.record, file)
}

// mayFit spares the disk a file for each try of a source that waits for room.
func (e *Engine) mayFit(a *arrival) (fits bool) {
	// If the journal cannot be read, it takes no messages either.
	_ = e.view(func(r store.Reader) {
		held := backlogOf(r, &a.record)
		fits = e.journal.Headroom() >= 0 && a.checkQuota(held, true) == nil && a.checkDiskShare(held, e.freeSpace(r)) == nil
	})
	return fits
}
