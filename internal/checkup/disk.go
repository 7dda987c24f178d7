package checkup

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/host"
)

const (
	syncSamples = 9
	// Every acknowledgement waits for a sync.
	slowSync = 50 * time.Millisecond
)

// Disk checks the room in a data directory, and that it can be written and synced. If the directory
// is missing, it checks the one in which a node would create it.
func (r *Report) Disk(ctx context.Context, dir string, minFree, maxPayload uint64) {
	const mendRights = "give the node's user a directory of its own on a local disk, and name it in data"
	machine := host.From(ctx)
	info, err := machine.Disk.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		r.Pass("%s does not exist yet, so a node would start with an empty journal", dir)
	}
	for errors.Is(err, fs.ErrNotExist) && machine.Disk.PathDir(dir) != dir {
		dir = machine.Disk.PathDir(dir)
		info, err = machine.Disk.Stat(dir)
	}
	if err != nil {
		r.Fail(mendRights, "%v", err)
		return
	} else if !info.IsDir() {
		r.Fail(mendRights, "%s is not a directory", dir)
		return
	}

	usage, err := machine.Disk.GetDiskUsage(dir)
	switch free, floor := humanize.IBytes(usage.AvailBytes), humanize.IBytes(minFree); {
	case err != nil:
		r.Warn("use a disk that reports its free space, or min_free cannot protect it", "the free space is not known: %v", err)
	case usage.AvailBytes <= minFree:
		r.Fail("free some space, or shorten retention", "%s is free and min_free is %s, so messages are refused", free, floor)
	case (usage.AvailBytes-minFree)/2 < maxPayload:
		r.Warn("free some space, or lower max_payload", "%s is free: above min_free (%s), that is less than twice max_payload (%s), which such a payload needs", free, floor, humanize.IBytes(maxPayload))
	default:
		r.Pass("%s is free, and min_free is %s", free, floor)
	}

	switch median, err := timeSync(machine, dir); {
	case err != nil:
		r.Fail(mendRights, "a file in %s cannot be written and synced: %v", dir, err)
	case median > slowSync:
		r.Warn("move data to a faster or less busy disk", "a sync takes %s, and every sender waits that long", median.Round(time.Millisecond))
	default:
		r.Pass("a sync takes %s (the median of %d)", median.Round(time.Microsecond), syncSamples)
	}
}

// probePath returns a path for a file that a check writes and removes again.
func probePath(disk host.Disk, dir string) string { return disk.PathJoin(dir, ".doctor-"+rand.Text()) }

func timeSync(machine host.Host, dir string) (median time.Duration, err error) {
	path := probePath(machine.Disk, dir)
	file, err := machine.Disk.Create(path, "")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), machine.Disk.Remove(path)) }()
	times := make([]time.Duration, syncSamples)
	for i := range times {
		began := time.Now()
		if _, err := file.Write(make([]byte, 4096)); err != nil {
			return 0, err
		}
		if err := file.Sync(); err != nil {
			return 0, err
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)/2], machine.SyncDir(dir)
}
