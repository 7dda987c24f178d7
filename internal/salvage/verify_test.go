package salvage

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/enginetest"
)

// duringVerify calls meanwhile in the middle of a verify.
func duringVerify(t *testing.T, scratch string, meanwhile func(disk *vfs.MemFS)) {
	disk, first := twoLarge(t)
	check(t, disk.Remove(first))
	_, err := Verify(on(t, disk), "/data", scratch, func(Finding) { meanwhile(disk) })
	check(t, err)
}

func copiesIn(t *testing.T, disk *vfs.MemFS, dir string) []string {
	names, err := disk.List(dir)
	check(t, err)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "verify-") })
}

// killedVerify returns the disk as a verify that is killed leaves it.
func killedVerify(t *testing.T, scratch string) (killed *vfs.MemFS) {
	duringVerify(t, scratch, func(disk *vfs.MemFS) {
		killed = disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
	})
	if left := copiesIn(t, killed, scratch); len(left) != 1 {
		t.Fatalf("it has left %v", left)
	}
	return killed
}

func TestNodeRemovesTheCopyOfAVerifyThatWasKilled(t *testing.T) {
	disk := killedVerify(t, "/data")
	check(t, disk.MkdirAll("/data/verify-notes", 0o700))
	enginetest.StartOn(t, disk, "n", config)
	if left := copiesIn(t, disk, "/data"); !slices.Equal(left, []string{"verify-notes"}) {
		t.Errorf("%v are left", left)
	}
}

func TestVerifyRemovesTheCopyOfAnEarlierOneButNotAnotherNodes(t *testing.T) {
	const others = "verify-SIITX6TH5VI55PIACDC24JZJLY"
	disk := killedVerify(t, "/scratch")
	check(t, disk.MkdirAll("/scratch/"+others, 0o700))
	_, err := Verify(on(t, disk), "/data", "/scratch", func(Finding) {})
	check(t, err)
	if left := copiesIn(t, disk, "/scratch"); !slices.Equal(left, []string{others}) {
		t.Errorf("%v are left", left)
	}
}

func TestNothingElseUsesTheDirectoryDuringAVerify(t *testing.T) {
	duringVerify(t, "/data", func(disk *vfs.MemFS) {
		if _, err := Verify(on(t, disk), "/data", "/data", func(Finding) {}); err == nil {
			t.Error("a second verify ran")
		}
		if _, err := enginetest.Open(t, disk, "n", config); err == nil {
			t.Error("a node started")
		}
		if left := copiesIn(t, disk, "/data"); len(left) != 1 {
			t.Errorf("the copies are %v", left)
		}
	})
}
