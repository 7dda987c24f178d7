package journal

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestPowerCutWhileANewManifestIsNamed(t *testing.T) {
	disk := vfs.NewCrashableMem()
	check(t, set(mustOpen(t, disk, Options{}), "key", "value"))
	disk = disk.CrashClone(vfs.CrashCloneCfg{})

	remains := make(chan *vfs.MemFS, 32)
	mustOpen(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		for op.Kind == errorfs.OpRemove && strings.Contains(op.Path, "marker.manifest.") && len(remains) < cap(remains) {
			remains <- disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(1, uint64(len(remains))))})
		}
		return nil
	})), Options{})
	if len(remains) == 0 {
		t.Fatal("opening named no new manifest")
	}
	for range len(remains) {
		if get(t, mustOpen(t, <-remains, Options{}), "key") != "value" {
			t.Error("the value is lost")
		}
	}
}
