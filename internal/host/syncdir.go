package host

import "errors"

// SyncDir makes the names in a directory durable.
func (h Host) SyncDir(path string) error {
	dir, err := h.Disk.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close(), h.flushDir(path))
}
