package backup_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/journal"
)

// Nothing is retained, so a payload's file goes within a second of its delivery.
var config = engine.Config{Routes: []engine.Route{{To: "*", Kind: engine.Mailbox, Name: "all"}}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}

func send(t *testing.T, n *enginetest.Node, id string, size int) []byte {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{id[0]}).Read(data)
	payload, release, err := n.Spool(t.Context(), bytes.NewReader(data), -1)
	must(t, err)
	defer release()
	_, err = n.Accept(t.Context(), link.Request{Messages: []link.Submission{{Envelope: hop.Envelope{From: "a", To: "b", ID: id}, Payload: payload}}})
	must(t, err)
	return data
}

func take(n *enginetest.Node, out io.Writer) error {
	return n.Backup(context.Background(), "test", func(j *journal.Journal, now time.Time, goOn func() error) error {
		return backup.Write(out, j, now, goOn)
	})
}

func taken(t *testing.T, n *enginetest.Node) []byte {
	var out bytes.Buffer
	must(t, take(n, &out))
	return out.Bytes()
}

func restore(disk vfs.FS, in io.Reader) (*backup.Manifest, error) {
	m, _, err := backup.Restore(host.With(context.Background(), host.Host{Disk: disk}), in, "/data")
	return m, err
}

// A hook is called for each write.
type hook func()

func (h hook) Write(p []byte) (int, error) { h(); return len(p), nil }

func TestBackupKeepsTheFileOfAMessageThatIsDeliveredMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := enginetest.Start(t, "here", config)
		// The inline payloads fill the first frame of keys, so the state is fixed while most is still to be sent.
		want := [][]byte{send(t, n, "x", 600<<10), send(t, n, "y", 600<<10), send(t, n, "z", 2<<20)}
		files := func() int {
			time.Sleep(5 * time.Second)
			names, err := n.Disk.List("/data/payloads")
			must(t, err)
			return len(names)
		}
		var out bytes.Buffer
		delivered := false
		must(t, take(n, io.MultiWriter(&out, hook(func() {
			if out.Len() < 1<<20 || delivered {
				return
			}
			lease, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 10})
			must(t, err)
			ack, err := n.Ack(t.Context(), "b", "b", lease.ID, nil)
			must(t, err)
			if delivered = true; ack.Delivered != 3 || files() != 1 {
				t.Errorf("%+v, and %d files", ack, files())
			}
			wantError(t, take(n, io.Discard), "another backup")
		}))))
		if files() != 0 {
			t.Error("the file outlived the backup")
		}

		disk := vfs.NewCrashableMem()
		m, err := restore(disk, &out)
		must(t, err)
		restored := enginetest.StartOn(t, disk.CrashClone(vfs.CrashCloneCfg{}), "here", config)
		if m.StoreID != n.StoreID() || restored.StoreID() == n.StoreID() || m.Queued["mailboxes"] != 3 || m.Files != 1 {
			t.Errorf("%+v is restored as store %s", m, restored.StoreID())
		}
		if lease, _ := restored.Pull(t.Context(), "b", "b", engine.Pull{Max: 10}); len(lease.Messages) > 0 {
			t.Fatal("the mailbox is not paused")
		}
		must(t, restored.Resume(t.Context(), "test", "mailbox/all", nil))
		lease, err := restored.Pull(t.Context(), "b", "b", engine.Pull{Max: 10})
		must(t, err)
		if !slices.EqualFunc(lease.Messages, want, func(m link.Message, want []byte) bool {
			body, err := m.Payload.Open(0)
			must(t, err)
			defer body.Close()
			got, _ := io.ReadAll(body)
			return bytes.Equal(got, want)
		}) {
			t.Errorf("the %d restored payloads differ", len(lease.Messages))
		}
	})
}

func TestEveryCutAndEveryFlippedByteIsRefused(t *testing.T) {
	n := enginetest.Start(t, "here", config)
	send(t, n, "x", 10)
	_, err := n.Fragments().Append(t.Context(), "upload", 0, []byte("a file"))
	must(t, err)
	whole := taken(t, n)
	verify := func(data []byte) error {
		_, err := backup.Verify(t.Context(), bytes.NewReader(data))
		return err
	}
	must(t, verify(whole))
	for i := range whole {
		wantError(t, verify(whole[:i]), fmt.Sprintf("cut off after %d bytes", i))
		flipped := slices.Clone(whole)
		flipped[i] ^= 0x10
		wantError(t, verify(flipped), "backup")
	}
	wantError(t, verify(append(slices.Clone(whole), whole...)), "follows its end")
	wantError(t, verify([]byte("\x1f\x8b")), "not a backup")
}

func TestUnfinishedRestoreNeverPassesForAStore(t *testing.T) {
	n := enginetest.Start(t, "here", config)
	send(t, n, "x", link.MaxInline+1)
	whole := taken(t, n)
	for _, cut := range []int{300, len(whole) / 2, len(whole) - 1} {
		disk := vfs.NewCrashableMem()
		var crashed *vfs.MemFS
		_, err := restore(disk, io.TeeReader(bytes.NewReader(whole[:cut]), hook(func() { crashed = disk.CrashClone(vfs.CrashCloneCfg{}) })))
		wantError(t, err, "cut off")
		if names, _ := disk.List("/data"); len(names) > 0 {
			t.Errorf("cut at %d: %v are left", cut, names)
		}
		_, err = enginetest.Open(t, crashed, "here", config)
		wantError(t, err, "has not finished")
	}
	_, err := restore(n.Disk, bytes.NewReader(whole))
	wantError(t, err, "is not empty")
	send(t, n, "y", link.MaxInline+1)
}

func TestBackupSaysWhyTheNodeGaveItUpAndWhatWasLost(t *testing.T) {
	n := enginetest.Start(t, "here", config)
	send(t, n, "x", link.MaxInline+1)
	names, _ := n.Disk.List("/data/payloads")
	must(t, n.Disk.Remove("/data/payloads/"+names[0]))
	if m, err := backup.Verify(t.Context(), bytes.NewReader(taken(t, n))); err != nil || m.MissingFiles != 1 {
		t.Errorf("%+v, %v", m, err)
	}

	var out bytes.Buffer
	wantError(t, take(n, io.MultiWriter(&out, hook(n.Drain))), "stopping")
	_, err := backup.Verify(t.Context(), &out)
	wantError(t, err, "the node is stopping")
}
