package salvage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/relay/relay/internal/datadir"
	"github.com/relay/relay/internal/host"
)

// Verify is Salvage into a directory under scratch, which it removes again. It reads the payload files where they are.
func Verify(ctx context.Context, dir, scratch string, report func(Finding)) (*Summary, error) {
	machine := host.From(ctx)
	disk := machine.Disk
	// A node that started meanwhile would remove payload files, and the trial too.
	lock, err := lockDirectory(disk, dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := datadir.RemoveTrials(disk, dir, scratch); err != nil {
		return nil, fmt.Errorf("removing the copy that an earlier verify has left: %w", err)
	}
	trial := datadir.NewTrial(disk, dir, scratch)
	machine.Disk = &trialDisk{Disk: disk, originals: map[string]string{}}
	summary, err := Salvage(host.With(ctx, machine), dir, trial, report)
	return summary, errors.Join(err, disk.RemoveAll(trial))
}

func lockDirectory(disk host.Disk, dir string) (io.Closer, error) {
	if _, err := disk.Stat(disk.PathJoin(dir, datadir.Pebble)); err != nil {
		return nil, fmt.Errorf("%s holds no journal: %w", dir, err)
	}
	lock, err := disk.Lock(disk.PathJoin(dir, datadir.Pebble, datadir.Lock))
	// Unless the file could not be opened, it is the lock that was refused.
	if err != nil && !errors.As(err, new(*fs.PathError)) {
		return nil, fmt.Errorf("another node is using this data directory: %w", err)
	}
	return lock, err
}

// A trialDisk only remembers the links that it is asked to make, so that a trial on another disk needs
// no copies of the payload files.
type trialDisk struct {
	host.Disk
	// originals is complete before the trial's journal starts.
	originals map[string]string
}

func (d *trialDisk) Link(original, path string) error {
	d.originals[path] = original
	return nil
}

func (d *trialDisk) Open(path string, options ...host.OpenOption) (host.File, error) {
	if original, linked := d.originals[path]; linked {
		path = original
	}
	return d.Disk.Open(path, options...)
}

// Lock has nothing to do: Verify holds the lock of the data directory, and nobody else knows the trial.
func (*trialDisk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
