package backup_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/journal"
)

func TestDamagedPayloadIsNamedAndTheOthersAreBackedUp(t *testing.T) {
	for _, damage := range []string{"emptied", "flipped", "removed", "cannot be opened", "bad sector"} {
		t.Run(damage, func(t *testing.T) {
			n := enginetest.Start(t, "here", config)
			send(t, n, "damaged", 2<<20)
			names, err := n.Disk.List("/data/payloads")
			must(t, err)
			path := "/data/payloads/" + names[0]
			want := send(t, n, "sound", 2<<20)
			n.Close()
			switch damage {
			case "emptied":
				file, err := n.Disk.Create(path, vfs.WriteCategoryUnspecified)
				must(t, err)
				must(t, file.Close())
			case "flipped":
				data, err := n.Disk.UnsafeGetFileDataBuffer(path)
				must(t, err)
				data[len(data)-1] ^= 1
			case "removed":
				must(t, n.Disk.Remove(path))
			}
			disk := errorfs.Wrap(n.Disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				switch {
				case op.Path == path && damage == "cannot be opened":
					return fs.ErrPermission
				case op.Path == path && damage == "bad sector" && op.Offset >= 1<<20:
					return errors.New("input/output error")
				}
				return nil
			}))
			ctx := host.With(t.Context(), host.Host{Disk: disk})
			j, err := journal.Open(ctx, journal.Options{Dir: "/data", Node: "here"})
			must(t, err)
			defer j.Close()
			var out bytes.Buffer
			must(t, backup.Write(&out, j, host.From(ctx).Now(), func() error { return nil }))

			named := strings.Contains(out.String(), `"damaged":[{"from":"a","id":"damaged"}]`)
			spare := vfs.NewCrashableMem()
			m, err := restore(spare, &out)
			must(t, err)
			if m.MissingFiles != 1 || !named {
				t.Errorf("the backup says %+v", m.Contents)
			}
			sound, err := enginetest.StartOn(t, spare, "here", config).Message(engine.Ref{From: "a", ID: "sound"})
			must(t, err)
			body, err := sound.Payload.Open(0)
			must(t, err)
			defer body.Close()
			if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
				t.Errorf("the sound payload is restored as %d other bytes: %v", len(got), err)
			}
		})
	}
}
