package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/host"
)

func openOn(t *testing.T, disk vfs.FS, options Options) (*Journal, error) {
	t.Helper()
	if options.Dir == "" {
		options.Dir = "/var/lib/relay"
	}
	j, err := Open(host.With(t.Context(), host.Host{Disk: disk}), options)
	if err == nil {
		t.Cleanup(func() { check(t, j.Close()) })
	}
	return j, err
}

func mustOpen(t *testing.T, disk vfs.FS, options Options) *Journal {
	t.Helper()
	j, err := openOn(t, disk, options)
	check(t, err)
	return j
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func set(j *Journal, key, value string) error {
	return j.Update(context.Background(), func(tx *Tx) error {
		tx.Set([]byte(key), []byte(value))
		return nil
	})
}

func get(t *testing.T, j *Journal, key string) (value string) {
	t.Helper()
	check(t, j.View(func(r *Reader) error {
		value = string(r.Get([]byte(key)))
		return nil
	}))
	return value
}

// onLogSync calls f before each sync of Pebble's log.
func onLogSync(disk vfs.FS, f func() error) vfs.FS {
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return f()
		}
		return nil
	}))
}

// A stall holds up syncs while it is on.
type stall struct {
	on              atomic.Bool
	reached, resume chan struct{}
	syncs           atomic.Int32
}

func newStall() *stall { return &stall{reached: make(chan struct{}), resume: make(chan struct{})} }

func (s *stall) sync() error {
	if s.syncs.Add(1); s.on.CompareAndSwap(true, false) {
		close(s.reached)
		<-s.resume
	}
	return nil
}

func TestAcknowledgedUpdatesSurvivePowerCuts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	disk, acknowledged := vfs.NewCrashableMem(), map[string]bool{}
	var mu sync.Mutex
	var storeID string
	for round := range 8 {
		j := mustOpen(t, disk, Options{Node: "n"})
		if round > 0 && j.StoreID() != storeID {
			t.Fatalf("the store id changed from %s to %s", storeID, j.StoreID())
		}
		storeID = j.StoreID()
		check(t, j.View(func(r *Reader) error {
			keys := int64(0)
			for c := r.Range([]byte("k"), []byte("l")); c.Next(); keys++ {
			}
			if r.Count("keys") != keys {
				t.Errorf("round %d: %d keys, but the counter says %d", round, keys, r.Count("keys"))
			}
			for key := range acknowledged {
				if r.Get([]byte(key)) == nil {
					t.Errorf("round %d: %s was acknowledged and is lost", round, key)
				}
			}
			return nil
		}))
		var writers sync.WaitGroup
		var cut *vfs.MemFS
		cutAt := len(acknowledged) + 20 + random.IntN(200)
		for writer := range 8 {
			writers.Go(func() {
				for i := 0; ; i++ {
					key := fmt.Sprintf("k%d/%d/%d", round, writer, i)
					err := j.Update(t.Context(), func(tx *Tx) error {
						tx.Set([]byte(key), make([]byte, 700))
						tx.Add("keys", 1)
						return nil
					})
					mu.Lock()
					if cut != nil || err != nil {
						mu.Unlock()
						return
					}
					if acknowledged[key] = true; len(acknowledged) == cutAt {
						cut = disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: random.IntN(100), RNG: random})
					}
					mu.Unlock()
				}
			})
		}
		writers.Wait()
		check(t, j.Close())
		disk = cut
	}
}

func TestNothingIsShownOrAnsweredBeforeItsSync(t *testing.T) {
	s := newStall()
	j := mustOpen(t, onLogSync(vfs.NewMem(), s.sync), Options{})
	s.on.Store(true)
	written := make(chan error, 1)
	go func() { written <- set(j, "key", "value") }()
	<-s.reached
	if value := get(t, j, "key"); value != "" {
		t.Errorf("a view showed %q before its sync", value)
	}
	if len(written) > 0 {
		t.Error("Update returned before its sync")
	}
	close(s.resume)
	check(t, <-written)
	if value := get(t, j, "key"); value != "value" {
		t.Errorf("after the sync a view showed %q", value)
	}
}

// queueBehindStall has the updates share one batch, in order, and returns their results.
func queueBehindStall(t *testing.T, j *Journal, s *stall, updates ...func(*Tx) error) []error {
	t.Helper()
	s.on.Store(true)
	var first sync.WaitGroup
	first.Go(func() { _ = set(j, "first", "x") })
	<-s.reached
	requests := make([]*request, len(updates))
	for i, update := range updates {
		requests[i] = &request{update: update, done: make(chan struct{})}
		j.requests <- requests[i]
	}
	s.syncs.Store(0)
	close(s.resume)
	first.Wait()
	results := make([]error, len(updates))
	for i, r := range requests {
		<-r.done
		results[i] = r.refusal
	}
	return results
}

func TestWaitingUpdatesShareOneSyncAndARefusalKeepsNothing(t *testing.T) {
	s := newStall()
	j := mustOpen(t, onLogSync(vfs.NewMem(), s.sync), Options{})
	refused, syncs := errors.New("refused"), int32(0)
	results := queueBehindStall(t, j, s,
		func(tx *Tx) error {
			tx.Set([]byte("a"), []byte("1"))
			tx.Set([]byte("gone"), []byte("1"))
			tx.DeleteRange([]byte("go"), []byte("gp"))
			tx.Delete([]byte("first"))
			tx.Add("n", 1)
			return nil
		},
		func(tx *Tx) error {
			tx.Set([]byte("a"), []byte("spoilt"))
			tx.Set([]byte("b"), []byte("spoilt"))
			tx.Add("n", 100)
			tx.OnSync(func() { t.Error("a refused update's callback ran") })
			return refused
		},
		func(tx *Tx) error {
			tx.Add("n", 100)
			tx.Set([]byte{1, 'n'}, nil)
			return nil
		},
		func(tx *Tx) error {
			tx.OnSync(func() { syncs = s.syncs.Load() })
			tx.Set([]byte("c"), tx.Get([]byte("a")), fmt.Append(nil, tx.Add("n", 1)))
			return nil
		})
	if results[0] != nil || !errors.Is(results[1], refused) || results[2] == nil || results[3] != nil {
		t.Errorf("results: %v", results)
	}
	if got := get(t, j, "a") + "|" + get(t, j, "b") + "|" + get(t, j, "c") + "|" + get(t, j, "gone") + get(t, j, "first"); got != "1||12|" {
		t.Errorf("stored %q", got)
	}
	if syncs != 1 {
		t.Errorf("four waiting updates took %d syncs", syncs)
	}
}

func TestFailedSyncIsNeverAcknowledged(t *testing.T) {
	var failing atomic.Bool
	j := mustOpen(t, onLogSync(vfs.NewMem(), func() error {
		if failing.CompareAndSwap(true, false) {
			return syscall.EIO
		}
		return nil
	}), Options{})
	failing.Store(true)
	if err := set(j, "key", "value"); err == nil {
		t.Fatal("an update whose sync failed was acknowledged")
	}
	<-j.Failed()
	if set(j, "other", "value") == nil || j.View(func(*Reader) error { return nil }) == nil {
		t.Error("the journal went on after a failed sync")
	}
}

func TestCancelledUpdateHasNotRun(t *testing.T) {
	s := newStall()
	j := mustOpen(t, onLogSync(vfs.NewMem(), s.sync), Options{})
	s.on.Store(true)
	go func() { _ = set(j, "first", "x") }()
	<-s.reached
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := j.Update(ctx, func(*Tx) error {
		t.Error("the update ran")
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(s.resume)
	check(t, set(j, "last", "x"))
}

func TestRefusesANewerFormatAnotherNodeAndASecondUser(t *testing.T) {
	dir := t.TempDir()
	refusal := func(node, want string) {
		t.Helper()
		if _, err := openOn(t, nil, Options{Dir: dir, Node: node}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	j := mustOpen(t, nil, Options{Dir: dir, Node: "edge"})
	refusal("edge", "another node is using")
	check(t, j.Close())
	refusal("hub", `belongs to node "edge", not "hub"`)

	j = mustOpen(t, nil, Options{Dir: dir, Node: "edge"})
	check(t, j.Update(t.Context(), func(tx *Tx) error {
		return tx.batch.Set(identityKey, []byte(`{"format":3,"node":"edge","more":true}`), nil)
	}))
	check(t, j.Close())
	refusal("edge", "has format 3, and this release reads up to format 2")
}

func TestFullDiskIsRefusedInsteadOfHanging(t *testing.T) {
	disk := vfs.NewMem()
	disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 20, TotalBytes: 1 << 30})
	if _, err := openOn(t, disk, Options{}); err == nil || !strings.Contains(err.Error(), "1 MiB free") {
		t.Errorf("got %v", err)
	}
	disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 101 << 20, TotalBytes: 1 << 30})
	j := mustOpen(t, disk, Options{MinFree: 100 << 20})
	if _, err := j.WriteFile("large", 0, bytes.NewReader(make([]byte, 2<<20))); !errors.Is(err, ErrNoSpace) {
		t.Errorf("writing through the floor: %v", err)
	}
}

func TestWrittenFileSurvivesAPowerCut(t *testing.T) {
	disk := vfs.NewCrashableMem()
	j := mustOpen(t, disk, Options{})
	for offset, part := range []string{"a", "bc"} {
		_, err := j.WriteFile("name", int64(offset), strings.NewReader(part))
		check(t, err)
	}
	file, err := mustOpen(t, disk.CrashClone(vfs.CrashCloneCfg{}), Options{}).ReadFile("name", 0, 10)
	check(t, err)
	defer file.Close()
	if data, _ := io.ReadAll(file); string(data) != "abc" {
		t.Errorf("read %q", data)
	}
	if _, err := j.WriteFile("../name", 0, strings.NewReader("x")); err == nil {
		t.Error("a name left the directory")
	}
}

func TestShreddedValuesLeaveTheFiles(t *testing.T) {
	dir, secret := t.TempDir(), strings.Repeat("a secret invoice ", 100)
	onDisk := func() (found bool) {
		check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			found = found || bytes.Contains(data, []byte("a secret invoice"))
			return nil
		}))
		return found
	}
	j := mustOpen(t, nil, Options{Dir: dir, Scrub: true})
	check(t, set(j, "in a table", secret))
	check(t, j.db.Flush())
	check(t, set(j, "in the log", secret))
	if !onDisk() {
		t.Fatal("the search does not find a value that is there")
	}
	check(t, j.Update(t.Context(), func(tx *Tx) error {
		tx.DeleteRange([]byte("in"), []byte("io"))
		tx.Shred([]byte("in"), []byte("io"))
		return nil
	}))
	check(t, j.Reclaim(t.Context()))
	// Pebble removes files in the background, and Close waits for that.
	check(t, j.Close())
	if onDisk() {
		t.Error("a shredded value is still in a file")
	}
}
