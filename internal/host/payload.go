package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A PayloadFile is read or written at the pace of a network, so there can be any number of them.
type PayloadFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
}

// OpenPayload keeps the file open if there is a descriptor to spare. If not, it calls open
// again for each read or write, so that transfers which stall hold up no others.
func (h Host) OpenPayload(open func() (vfs.File, error)) (PayloadFile, error) {
	if h.descriptors == nil {
		return open()
	}
	kept := h.descriptors.openFiles
	if !kept.tryTake(nil) {
		reopened := reopenedFile{h, open}
		return reopened, reopened.use(func(vfs.File) error { return nil })
	}
	file, err := open()
	if err != nil {
		kept.give(nil)
		return nil, err
	}
	return &keptFile{file, sync.OnceValue(func() error {
		defer kept.give(nil)
		return file.Close()
	})}, nil
}

// Briefly calls use, which opens one file or directory and waits only for the disk, once there is a descriptor for it.
func (h Host) Briefly(use func() error) error {
	if h.descriptors != nil {
		_ = h.descriptors.briefFiles.take(context.Background(), nil, 1) // only a context that ends makes it fail
		defer h.descriptors.briefFiles.give(nil)
	}
	return use()
}

type keptFile struct {
	vfs.File
	closeOnce func() error
}

func (f *keptFile) Close() error { return f.closeOnce() }

type reopenedFile struct {
	host Host
	open func() (vfs.File, error)
}

func (f reopenedFile) use(do func(vfs.File) error) error {
	return f.host.Briefly(func() error {
		file, err := f.open()
		if err != nil {
			return err
		}
		// Readers compare the error with io.EOF, so it is not joined with another.
		return cmp.Or(do(file), file.Close())
	})
}

func (f reopenedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(func(file vfs.File) (err error) {
		n, err = file.ReadAt(p, offset)
		return err
	})
	return n, err
}

// WriteAt syncs at once, since the kernel may forget that a write has failed once the file is closed.
func (f reopenedFile) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.use(func(file vfs.File) (err error) {
		n, err = file.WriteAt(p, offset)
		return errors.Join(err, file.SyncData())
	})
	return n, err
}

func (f reopenedFile) Sync() error  { return f.use(vfs.File.Sync) }
func (f reopenedFile) Close() error { return nil }
