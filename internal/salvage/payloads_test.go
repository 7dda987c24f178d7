package salvage

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
)

// twoLarge returns the disk of a stopped node with two payload files, and the path of the first message's.
func twoLarge(t *testing.T) (disk *vfs.MemFS, first string) {
	n := enginetest.Start(t, "n", config)
	send(t, n, 1, 2<<20)
	names, err := n.Disk.List("/data/payloads")
	check(t, err)
	send(t, n, 2, 2<<20)
	n.Close()
	return n.Disk, "/data/payloads/" + names[0]
}

// withoutLinks is a machine on which the copy lies on another disk, and fault may fail any other operation.
func withoutLinks(t *testing.T, disk vfs.FS, fault func(errorfs.Op) error) context.Context {
	return host.With(t.Context(), host.Host{Disk: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpLink {
			return errors.New("invalid cross-device link")
		}
		return fault(op)
	}))})
}

var errFull = errors.New("no space left on device")

func noRoomForPayloads(op errorfs.Op) error {
	if op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, "/payloads/") {
		return errFull
	}
	return nil
}

func TestSalvageOntoAnotherDiskGoesOnBeyondAnUnreadablePayload(t *testing.T) {
	for name, failing := range map[string]errorfs.OpKind{
		"open": errorfs.OpOpen,
		"read": errorfs.OpFileRead,
	} {
		t.Run(name, func(t *testing.T) {
			disk, first := twoLarge(t)
			ctx := withoutLinks(t, disk, func(op errorfs.Op) error {
				if op.Path == first && op.Kind == failing {
					return fs.ErrPermission
				}
				return nil
			})
			var findings []Finding
			_, err := Salvage(ctx, "/data", "/new", func(f Finding) { findings = append(findings, f) })
			check(t, err)
			if len(findings) != 1 || findings[0].Kind != Spoilt || findings[0].ID != idOf(1) {
				t.Errorf("found %+v", findings)
			}
		})
	}
}

func TestSalvageFailsIfASoundPayloadCannotBeWritten(t *testing.T) {
	disk, _ := twoLarge(t)
	if _, err := Salvage(withoutLinks(t, disk, noRoomForPayloads), "/data", "/new", func(Finding) {}); !errors.Is(err, errFull) {
		t.Errorf("got %v", err)
	}
}

func TestVerifyReadsPayloadsWhereTheyAre(t *testing.T) {
	disk, _ := twoLarge(t)
	flip(t, disk, "/data/payloads", "", "payload 0002")
	var findings []Finding
	_, err := Verify(withoutLinks(t, disk, noRoomForPayloads), "/data", "/scratch", func(f Finding) { findings = append(findings, f) })
	check(t, err)
	if len(findings) != 1 || findings[0].Kind != Spoilt || findings[0].ID != idOf(2) {
		t.Errorf("found %+v", findings)
	}
}
