package journal

import (
	"cmp"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// blobGuard keeps a failure at the end of a blob file from Pebble, which would close the file twice
// and panic on a goroutine of its own. The journal fails instead, as it does for its log.
type blobGuard struct {
	vfs.FS
	log pebbleLogger
}

func (g blobGuard) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := g.FS.Create(path, category)
	if err != nil || filepath.Ext(path) != ".blob" {
		return file, err
	}
	return &guardedBlob{File: file, log: g.log}, nil
}

// A guardedBlob saves a write's error for the sync, without which Pebble puts no file to use.
type guardedBlob struct {
	vfs.File
	log pebbleLogger
	err error
}

func (b *guardedBlob) Write(p []byte) (int, error) {
	if b.err == nil {
		_, b.err = b.File.Write(p)
	}
	return len(p), nil
}

func (b *guardedBlob) Sync() error     { return b.check(b.File.Sync()) }
func (b *guardedBlob) SyncData() error { return b.check(b.File.SyncData()) }

func (b *guardedBlob) SyncTo(length int64) (fullSync bool, err error) {
	fullSync, err = b.File.SyncTo(length)
	b.err = cmp.Or(b.err, err)
	return fullSync && b.err == nil, nil
}

// Close follows a good sync, or gives the file up. Its error matters to neither.
func (b *guardedBlob) Close() error {
	_ = b.File.Close()
	return nil
}

func (b *guardedBlob) check(synced error) error {
	if err := cmp.Or(b.err, synced); err != nil {
		b.log.Fatalf("writing a blob file: %w", err)
	}
	return nil
}
