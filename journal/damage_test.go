package journal

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
)

const (
	pebbleFiles = "/var/lib/relay/journal/"
	// pageSize is what a disk writes whole or not at all.
	pageSize = 4 << 10
)

func numbered(i int) string { return fmt.Sprintf("value %04d", i) }

func setNumbered(t *testing.T, j *Journal, first, count, padding int) {
	t.Helper()
	for i := first; i < first+count; i++ {
		check(t, set(j, fmt.Sprint("key", i), numbered(i)+strings.Repeat(".", padding)))
	}
}

// A killed process leaves all that it wrote, and a power cut only what it synced.
func killed(disk *vfs.MemFS) *vfs.MemFS {
	return disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
}

func powerCut(disk *vfs.MemFS) *vfs.MemFS { return disk.CrashClone(vfs.CrashCloneCfg{}) }

// newest returns the last of Pebble's files whose name contains part. Changing data changes the file.
func newest(t *testing.T, disk *vfs.MemFS, part string) (path string, data []byte) {
	t.Helper()
	names, err := disk.List(pebbleFiles)
	check(t, err)
	path = pebbleFiles + slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, part) }))
	data, err = disk.UnsafeGetFileDataBuffer(path)
	check(t, err)
	return path, data
}

// contents leaves out empty files, such as the lock.
func contents(disk *vfs.MemFS, path string, into map[string]string) map[string]string {
	names, _ := disk.List(path)
	for _, name := range names {
		contents(disk, path+"/"+name, into)
	}
	if data, _ := disk.UnsafeGetFileDataBuffer(path); len(data) > 0 {
		into[path] = string(data)
	}
	return into
}

func expectRefusal(t *testing.T, disk *vfs.MemFS) {
	t.Helper()
	before := contents(disk, "/var", map[string]string{})
	if _, err := openOn(t, disk, Options{}); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "relay journal salvage") {
		t.Fatalf("opening: %v", err)
	}
	if !maps.Equal(before, contents(disk, "/var", map[string]string{})) {
		t.Error("the refusal has changed the files")
	}
}

// expectSalvage checks that the damage is reported, and that it costs no more than so many of the values.
func expectSalvage(t *testing.T, disk *vfs.MemFS, values, mostLost int) {
	t.Helper()
	copied, damage, err := Salvage(host.With(t.Context(), host.Host{Disk: disk}), "/var/lib/relay", "/salvaged")
	check(t, err)
	defer func() { check(t, copied.Close()) }()
	lost := 0
	for i := range values {
		if !strings.HasPrefix(get(t, copied, fmt.Sprint("key", i)), numbered(i)) {
			lost++
		}
	}
	if lost > mostLost || fmt.Sprint(damage) == fmt.Sprint(Damage{}) {
		t.Errorf("%d values are lost, and the damage is %+v", lost, damage)
	}
}

func TestDamageBeforeSoundRecordsIsNoTornTail(t *testing.T) {
	// The log has three blocks. In simulated time the power is cut before anything else is synced.
	for _, victim := range []int{0, 10, 100, 190, 198} {
		t.Run(numbered(victim), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewCrashableMem()
				setNumbered(t, mustOpen(t, disk, Options{}), 0, 200, 400)
				disk = powerCut(disk)
				_, log := newest(t, disk, ".log")
				log[bytes.Index(log, []byte(numbered(victim)))] ^= 1
				expectRefusal(t, disk)
				expectSalvage(t, disk, 200, 1)
			})
		})
	}
}

func TestEveryByteOfARecordIsGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewCrashableMem()
		setNumbered(t, mustOpen(t, disk, Options{}), 0, 3, 0)
		_, sound := newest(t, disk, ".log")
		for at := bytes.Index(sound, []byte(numbered(0))); at < bytes.Index(sound, []byte(numbered(1))); at++ {
			damaged := powerCut(disk)
			_, log := newest(t, damaged, ".log")
			log[at] ^= 1 << (at % 8)
			expectRefusal(t, damaged)
		}
	})
}

func TestLostEndOfTheLogIsNoticed(t *testing.T) {
	for name, end := range map[string]func(*vfs.MemFS) *vfs.MemFS{
		"killed at once": killed,
		"power cut later": func(disk *vfs.MemFS) *vfs.MemFS {
			time.Sleep(2 * time.Second)
			return powerCut(disk)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewCrashableMem()
				setNumbered(t, mustOpen(t, disk, Options{}), 0, 20, 0)
				disk = end(disk)
				_, log := newest(t, disk, ".log")
				kept, _, _ := bytes.Cut(log, []byte(numbered(19)))
				clear(log[len(kept):])
				expectRefusal(t, disk)
				expectSalvage(t, disk, 20, 1)
			})
		})
	}
}

func TestTornTailOpensWhicheverOfItsPagesReachedTheDisk(t *testing.T) {
	testkit.Bulky(t)
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewCrashableMem()
		j := mustOpen(t, disk, Options{})
		setNumbered(t, j, 0, 20, 400)
		before := killed(disk)
		_, old := newest(t, before, ".log")
		// The torn write spans blocks, and holds what looks like sound records: a copy of the log itself.
		check(t, set(j, "torn", strings.Repeat(string(bytes.TrimRight(old, "\x00")), 8)))
		_, written := newest(t, disk, ".log")
		random := rand.New(rand.NewPCG(1, 2))
		for range 20 {
			torn := killed(before)
			_, log := newest(t, torn, ".log")
			for page := 0; page < len(log); page += pageSize {
				if random.IntN(4) > 0 {
					copy(log[page:min(page+pageSize, len(log))], written[page:])
				}
			}
			if value := get(t, mustOpen(t, torn, Options{}), "key19"); !strings.HasPrefix(value, numbered(19)) {
				t.Errorf("the last value that was acknowledged is %q", value)
			}
		}
	})
}

// flushedThrice returns a disk with 30 values in three tables, and 10 in the only log.
func flushedThrice(t *testing.T) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	j := mustOpen(t, disk, Options{})
	for first := 0; first < 30; first += 10 {
		setNumbered(t, j, first, 10, 0)
		check(t, j.flush(t.Context()))
	}
	setNumbered(t, j, 30, 10, 0)
	check(t, j.Close())
	names, err := disk.List(pebbleFiles)
	check(t, err)
	inUse, _ := newest(t, disk, ".log")
	for _, name := range names {
		if strings.HasSuffix(name, ".log") && pebbleFiles+name != inUse {
			check(t, disk.Remove(pebbleFiles+name))
		}
	}
	return disk
}

func TestFlippedBitInTheManifestIsNoticedAndCostsNothing(t *testing.T) {
	disk := flushedThrice(t)
	_, sound := newest(t, disk, "MANIFEST-")
	for at := len(sound) - 1; at >= 0; at -= 23 {
		damaged := killed(disk)
		_, manifest := newest(t, damaged, "MANIFEST-")
		manifest[at] ^= 1 << (at % 8)
		expectRefusal(t, damaged)
		expectSalvage(t, damaged, 40, 0)
	}
}

func TestMissingFileIsNoticed(t *testing.T) {
	disk := flushedThrice(t)
	for _, part := range []string{".log", ".sst", "MANIFEST-", "marker.manifest", "marker.format"} {
		t.Run(part, func(t *testing.T) {
			damaged := killed(disk)
			path, _ := newest(t, damaged, part)
			check(t, damaged.Remove(path))
			expectRefusal(t, damaged)
			if strings.HasPrefix(part, ".") {
				expectSalvage(t, damaged, 40, 30)
			}
		})
	}
}

func TestDamageToWhatHoldsNoDataStopsNothing(t *testing.T) {
	disk := flushedThrice(t)
	_, options := newest(t, disk, "OPTIONS-")
	options[bytes.Index(options, []byte("leveldb.BytewiseComparator"))] ^= 1
	witness, err := disk.UnsafeGetFileDataBuffer("/var/lib/relay/synced")
	check(t, err)
	witness[0] ^= 1
	if value := get(t, mustOpen(t, disk, Options{}), "key39"); value != numbered(39) {
		t.Errorf("got %q", value)
	}
}

func TestSalvageThatACrashCutShortIsRefused(t *testing.T) {
	disk := flushedThrice(t)
	copied, _, err := Salvage(host.With(t.Context(), host.Host{Disk: disk}), "/var/lib/relay", "/salvaged")
	check(t, err)
	if _, err := openOn(t, killed(disk), Options{Dir: "/salvaged"}); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Errorf("opening the unfinished copy: %v", err)
	}
	check(t, copied.Close())
	mustOpen(t, powerCut(disk), Options{Dir: "/salvaged"})
}

func TestPowerCutAtAnyStepIsNeverTakenForDamage(t *testing.T) {
	testkit.Bulky(t)
	type cut struct {
		disk         *vfs.MemFS
		acknowledged int
	}
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var cuts []cut
		var acknowledged atomic.Int32
		disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(3, 4))
		watched := errorfs.Wrap(stepwiseReuse{disk}, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
				mu.Lock()
				defer mu.Unlock()
				before := int(acknowledged.Load())
				cuts = append(cuts, cut{disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}), before})
			}
			return nil
		}))
		// Each run begins, flushes, erases and ends.
		for range 2 {
			j := mustOpen(t, watched, Options{})
			for range 2 {
				setNumbered(t, j, int(acknowledged.Load()), 1, 40_000)
				acknowledged.Add(1)
				check(t, j.flush(t.Context()))
			}
			remove(t, j, "other")
			time.Sleep(2 * scrubInterval)
			check(t, j.Close())
		}
		for _, c := range cuts {
			j := mustOpen(t, c.disk, Options{})
			for i := range c.acknowledged {
				if !strings.HasPrefix(get(t, j, fmt.Sprint("key", i)), numbered(i)) {
					t.Errorf("%s is lost", numbered(i))
				}
			}
			check(t, j.Close())
		}
	})
}

// stepwiseReuse spells out a call in which MemFS takes its lock twice, and so could wait for ever for a clone.
type stepwiseReuse struct{ vfs.FS }

func (d stepwiseReuse) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.Rename(old, path); err != nil {
		return nil, err
	}
	return d.OpenReadWrite(path, category)
}
