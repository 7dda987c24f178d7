package sim

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/wake"
)

const (
	dataDirectory = "/data"
	// syncTime is longer than a transaction takes, so that what is sent before its sync arrives before it too.
	syncTime = 8 * latency
	// chunkHeader is the size of what precedes each piece of a batch in Pebble's log, and of the log's trailer.
	chunkHeader = 19
)

// A disk is one life's way to its files. It finds the boundaries that show in them.
type disk struct {
	*vfs.MemFS
	life *life
	// copying keeps a snapshot from the calls in which MemFS takes its read lock twice.
	copying sync.Mutex
}

// snapshot returns what a power cut would leave, with a share of what is not synced.
func (d *disk) snapshot(percent int, random *rand.Rand) *vfs.MemFS {
	d.copying.Lock()
	defer d.copying.Unlock()
	return d.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: stream(random.Uint64(), 0)})
}

// Link implements vfs.FS.
func (d *disk) Link(old, name string) error {
	d.copying.Lock()
	defer d.copying.Unlock()
	return d.MemFS.Link(old, name)
}

// ReuseForWrite implements vfs.FS.
func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.copying.Lock()
	defer d.copying.Unlock()
	return d.watch(name)(d.MemFS.ReuseForWrite(old, name, category))
}

// Create implements vfs.FS.
func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.watch(name)(d.MemFS.Create(name, category))
}

// OpenReadWrite implements vfs.FS.
func (d *disk) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return d.watch(name)(d.MemFS.OpenReadWrite(name, category, options...))
}

// OpenDir implements vfs.FS.
func (d *disk) OpenDir(name string) (vfs.File, error) { return d.watch(name)(d.MemFS.OpenDir(name)) }

// GetDiskUsage implements vfs.FS.
func (d *disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	const size = 1 << 40
	free := d.life.machine.volume.free(d.life, size)
	return vfs.DiskUsage{AvailBytes: free, TotalBytes: size, UsedBytes: size - free}, nil
}

func (d *disk) watch(name string) func(vfs.File, error) (vfs.File, error) {
	return func(opened vfs.File, err error) (vfs.File, error) {
		if err != nil {
			return nil, err
		}
		return &file{File: opened, life: d.life, name: name, isLog: strings.HasSuffix(name, ".log")}, nil
	}
}

type file struct {
	vfs.File
	life  *life
	name  string
	isLog bool
	// unsynced is what has been added to a log since its last sync.
	unsynced []byte
}

// Write implements vfs.File.
func (f *file) Write(data []byte) (int, error) {
	if f.isLog {
		f.unsynced = append(f.unsynced, data...)
	}
	return f.File.Write(data)
}

// SyncData implements vfs.File.
func (f *file) SyncData() error { return f.Sync() }

// Sync implements vfs.File. Only a batch's sync takes time: Pebble holds a mutex across the others,
// and simulated time stands still while anyone waits for one.
func (f *file) Sync() error {
	l, schedule, batch := f.life, &f.life.machine.world.schedule, f.unsynced
	f.unsynced = f.unsynced[:0]
	running, commits := l.node.Load() != nil, len(batch) > chunkHeader
	switch {
	case !running && l.recovers:
		schedule.reach(duringRecovery, l)
	case running && commits:
		if trims(batch) {
			schedule.reach(beforeTrim, l)
		}
		wake.Sleep(l.power, syncTime, nil)
		schedule.reach(beforeSync, l)
	}
	if commits || f.mayFail() {
		if err := l.machine.volume.failure(l); err != nil {
			return err
		}
	}
	err := f.File.Sync()
	if running && commits {
		schedule.reach(afterSync, l)
	}
	// A replacement may have the disk without this batch, so the node must never hear that it is synced.
	if commits && l.frozen.Load() && l.node.Load() != nil {
		<-l.power.Done()
	}
	return err
}

// mayFail leaves out the syncs whose failure Pebble can answer with a panic, which would end all runs:
// those of its directory, its manifest and options, and a log that it closes.
func (f *file) mayFail() bool {
	return !strings.Contains(f.name, "/journal") || strings.HasSuffix(f.name, ".sst") || strings.HasSuffix(f.name, ".blob")
}

// trims reports whether a batch in the log deletes a range, which only trimming does. It passes over
// a batch that spans blocks of the log.
func trims(chunk []byte) bool {
	const lengthAt, typeAt, wholeBatch = 4, 6, 9
	if chunk[typeAt] != wholeBatch || int(binary.LittleEndian.Uint16(chunk[lengthAt:])) != len(chunk)-chunkHeader {
		return false
	}
	for batch := batchrepr.Read(chunk[chunkHeader:]); ; {
		kind, _, _, ok, err := batch.Next()
		if !ok || err != nil || kind == pebble.InternalKeyKindRangeDelete {
			return ok && err == nil
		}
	}
}
