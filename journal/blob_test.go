package journal

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestFailedBlobFileFailsTheJournalAndLosesNothing(t *testing.T) {
	for name, kind := range map[string]errorfs.OpKind{"write": errorfs.OpFileWrite, "sync": errorfs.OpFileSyncData} {
		t.Run(name, func(t *testing.T) {
			disk, payload := vfs.NewCrashableMem(), strings.Repeat("payload ", 1000)
			check(t, set(mustOpen(t, disk, Options{}), "key", payload))

			// Opening moves what the log holds into a table and a blob file.
			disk = disk.CrashClone(vfs.CrashCloneCfg{})
			_, err := openOn(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == kind && strings.HasSuffix(op.Path, ".blob") {
					return syscall.ENOSPC
				}
				return nil
			})), Options{})
			if !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("opening gave %v", err)
			}
			if get(t, mustOpen(t, disk.CrashClone(vfs.CrashCloneCfg{}), Options{}), "key") != payload {
				t.Error("the value is lost")
			}
		})
	}
}
