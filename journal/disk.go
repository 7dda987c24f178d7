package journal

import (
	"bufio"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// tunedDisk writes Pebble's files in ways that cost the kernel less.
type tunedDisk struct {
	vfs.FS
	// refusesReuse reports whether a new log must not begin as an old one, with the payloads still in it.
	refusesReuse func() bool
}

func (d tunedDisk) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(path, category)
	if err != nil {
		return nil, err
	}
	switch filepath.Ext(path) {
	case logSuffix:
		return &zeroedLog{File: file}, nil
	case ".sst", ".blob":
		return &bufferedTable{file, bufio.NewWriterSize(file, 128<<10)}, nil
	}
	return file, nil
}

// ReuseForWrite is called for logs only.
func (d tunedDisk) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if d.refusesReuse() {
		if err := removeIfThere(d.FS, old); err != nil {
			return nil, err
		}
		return d.Create(path, category)
	}
	file, err := d.FS.ReuseForWrite(old, path, category)
	if errors.Is(err, fs.ErrNotExist) { // see flushAndRemoveLogs
		return d.Create(path, category)
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &zeroedLog{File: file, size: info.Size()}, nil
}

func removeIfThere(disk vfs.FS, path string) error {
	if err := disk.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A zeroedLog keeps zeros ahead of its end, which Pebble reads as the end. A sync that only overwrites
// takes half the time of one that extends the file, and so commits the file system's own journal too.
type zeroedLog struct {
	vfs.File
	written, size int64
}

// largeLogWrite is the size from which writing a log's blocks twice would cost more than it saves.
const largeLogWrite = 16 << 10

var zeros [128 << 10]byte

func (l *zeroedLog) Write(p []byte) (int, error) {
	n, err := l.File.Write(p)
	l.written += int64(n)
	if err == nil && l.written > l.size && n < largeLogWrite {
		// If this fails, the log merely grows as it is written.
		_, _ = l.WriteAt(zeros[:], l.written)
		l.size = l.written + int64(len(zeros))
	}
	return n, err
}

// A bufferedTable spares a system call for each block. Larger blocks would too, but damage takes a whole one.
type bufferedTable struct {
	vfs.File
	buffer *bufio.Writer
}

func (t *bufferedTable) Write(p []byte) (int, error) { return t.buffer.Write(p) }
func (t *bufferedTable) Sync() error                 { return errors.Join(t.buffer.Flush(), t.File.Sync()) }
func (t *bufferedTable) SyncData() error             { return errors.Join(t.buffer.Flush(), t.File.SyncData()) }
func (t *bufferedTable) Close() error                { return errors.Join(t.buffer.Flush(), t.File.Close()) }

func (t *bufferedTable) SyncTo(length int64) (fullSync bool, err error) {
	if err := t.buffer.Flush(); err != nil {
		return false, err
	}
	return t.File.SyncTo(length)
}
