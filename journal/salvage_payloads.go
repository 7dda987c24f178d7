package journal

import (
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// linkPayloads gives the copy every payload file. One that cannot be read is left out or cut short,
// and its digest then tells the caller which message is spoilt.
func (s *salvage) linkPayloads() error {
	disk := s.source.disk
	names, err := disk.List(s.source.path(datadir.Payloads))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		from, to := s.source.path(datadir.Payloads, name), s.target.path(datadir.Payloads, name)
		if err == nil && disk.Link(from, to) != nil {
			err = copyReadable(disk, from, to)
		}
	}
	return errors.Join(err, s.target.syncDirectory(s.target.path(datadir.Payloads)))
}

// copyReadable fails only if the copy cannot be written.
func copyReadable(disk vfs.FS, from, to string) error {
	source, unreadable := disk.Open(from)
	if unreadable != nil {
		return nil // one damaged file must not cost all others
	}
	defer source.Close()
	target, err := disk.Create(to, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, untilDamage{source})
	return errors.Join(err, target.Sync(), target.Close())
}

// untilDamage takes a read that fails for the end.
type untilDamage struct{ io.Reader }

func (r untilDamage) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}
