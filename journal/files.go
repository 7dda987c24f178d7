package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// ErrNoSpace is returned by WriteFile at the floor of free space.
var ErrNoSpace = errors.New("free disk space is at its floor")

// WriteFile copies r into a payload file from offset on, creating the file if need be, and returns
// nil only once those bytes and the file's name are synced. Files are no part of any Update: record
// a name before writing to it, and refer to the content only afterwards.
func (j *Journal) WriteFile(name string, offset int64, r io.Reader) (written int64, err error) {
	path, err := j.payloadPath(name)
	if err != nil {
		return 0, err
	}
	file, err := j.host.OpenPayload(func() (vfs.File, error) { return j.disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified) })
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	written, err = io.Copy(&flooredWriter{j, io.NewOffsetWriter(file, offset)}, r)
	if vfs.IsNoSpaceError(err) {
		return written, ErrNoSpace
	}
	if err == nil {
		err = file.Sync()
	}
	if err == nil && offset == 0 {
		err = j.syncPayloadDirectory()
	}
	return written, err
}

func (j *Journal) syncPayloadDirectory() error {
	return j.host.Briefly(func() error { return j.syncDirectory(j.path(datadir.Payloads)) })
}

type flooredWriter struct {
	journal *Journal
	file    io.Writer
}

func (w *flooredWriter) Write(data []byte) (int, error) {
	if w.journal.space.headroom.Add(-int64(len(data))) < 0 {
		return 0, ErrNoSpace
	}
	return w.file.Write(data)
}

// ReadFile returns a reader of length bytes of a payload file, from offset on.
func (j *Journal) ReadFile(name string, offset, length int64) (io.ReadCloser, error) {
	path, err := j.payloadPath(name)
	if err != nil {
		return nil, err
	}
	file, err := j.host.OpenPayload(func() (vfs.File, error) { return j.disk.Open(path) })
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

// RemoveFile durably removes a payload file, if it exists.
func (j *Journal) RemoveFile(name string) error {
	path, err := j.payloadPath(name)
	if err != nil {
		return err
	}
	if err := j.disk.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer j.measure()
	return j.syncPayloadDirectory()
}

// Files returns the names of all payload files.
func (j *Journal) Files() ([]string, error) {
	names, err := j.disk.List(j.path(datadir.Payloads))
	isForeign := func(name string) bool {
		_, err := j.payloadPath(name)
		return err != nil
	}
	return slices.DeleteFunc(names, isForeign), err
}

func (j *Journal) payloadPath(name string) (string, error) {
	if name == "" || strings.ContainsAny(name, `/\.:`) {
		return "", fmt.Errorf("%q cannot name a payload file", name)
	}
	return j.path(datadir.Payloads, name), nil
}

// makeDirectory creates what is missing of path. A new directory survives a power cut only once
// its parent is synced, and one that exists may be left from a start that ended before that.
func (j *Journal) makeDirectory(path string) error {
	if err := j.disk.MkdirAll(path, 0o700); err != nil {
		return err
	}
	for parent := j.disk.PathDir(path); parent != path; path, parent = parent, j.disk.PathDir(parent) {
		// Directories above the journal's may be read-only or closed to us; then we did not create in them.
		if err := j.syncDirectory(parent); err != nil {
			if path == j.path(datadir.Payloads) {
				return err
			}
			break
		}
	}
	return nil
}
