package checkup

import (
	"context"
	"errors"
	"io/fs"

	"github.com/relay/relay/internal/datadir"
	"github.com/relay/relay/internal/host"
)

// Journal checks, without opening the journal in a data directory, that this process could.
func (r *Report) Journal(ctx context.Context, dir string) {
	if _, err := host.Ration(ctx); err != nil {
		r.Fail("raise the hard limit for the node's user or service", "%v", err)
	}
	disk := host.From(ctx).Disk
	if err := datadir.CheckFinished(disk, dir); err != nil {
		r.Fail("let it finish, or run it again into an empty directory", "%v", err)
	} else if err := tryJournalFiles(disk, dir); err != nil {
		r.Fail("give all in "+dir+" to the node's user, as with chown -R", "this user cannot use the journal: %v", err)
	}
}

// tryJournalFiles passes over what is missing: a new node has no files, and a running one removes some.
func tryJournalFiles(disk host.Disk, dir string) error {
	for _, name := range []string{datadir.Pebble, datadir.Payloads} {
		if path := disk.PathJoin(dir, name); exists(disk, path) {
			if err := tryDirectory(disk, path); err != nil {
				return err
			}
		}
	}
	if path := disk.PathJoin(dir, datadir.Witness); exists(disk, path) {
		return closed(disk.OpenReadWrite(path, ""))
	}
	return nil
}

// tryDirectory makes a file in a directory, and opens those that are there.
func tryDirectory(disk host.Disk, dir string) error {
	probe := probePath(disk, dir)
	if err := closed(disk.Create(probe, "")); err != nil {
		return err
	}
	if err := disk.Remove(probe); err != nil {
		return err
	}
	names, err := disk.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		// Closing the lock's file would release the lock of a node in this process.
		if name == datadir.Lock || name == "lost+found" {
			continue
		}
		if err := closed(disk.Open(disk.PathJoin(dir, name))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func exists(disk host.Disk, path string) bool {
	_, err := disk.Stat(path)
	return err == nil
}

func closed(file host.File, err error) error {
	if err != nil {
		return err
	}
	return file.Close()
}
