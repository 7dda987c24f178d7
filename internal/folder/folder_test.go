package folder

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"pgregory.net/rapid"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.FixRapidSeed()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func offer(texts ...string) (files []*File) {
	for _, text := range texts {
		files = append(files, &File{
			Key: text, Name: text + ".txt", Size: int64(len(text)), Digest: sha256.Sum256([]byte(text)),
			Write: func(w io.Writer) error { _, err := io.WriteString(w, text); return err },
		})
	}
	return files
}

func open(t *testing.T, disk vfs.FS, dir string) *Folder {
	t.Helper()
	f, err := Open(host.With(t.Context(), host.Host{Disk: disk}), dir)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// take is the program that reads the folder: it returns the files' texts, and removes them.
func take(t *testing.T, disk vfs.FS, dir string) (texts []string) {
	t.Helper()
	names, _ := disk.List(dir)
	slices.Sort(names)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == workName }) {
		file, err := disk.Open(disk.PathJoin(dir, name))
		must(t, err)
		text, err := io.ReadAll(file)
		must(t, errors.Join(err, file.Close(), disk.Remove(disk.PathJoin(dir, name))))
		texts = append(texts, string(text))
	}
	return texts
}

func TestEachFileComesOnceWhereverTheWriterDies(t *testing.T) {
	want := []string{"one", "three", "two"}
	for last := 0; ; last++ {
		disk, steps := vfs.NewCrashableMem(), 0
		f := open(t, disk, "/in")
		f.Disk = errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if steps++; steps > last {
				return errorfs.ErrInjected
			}
			return nil
		}))
		err := f.Place(offer(want...))
		cut := disk.CrashClone(vfs.CrashCloneCfg{})
		if err != nil {
			must(t, open(t, cut, "/in").Place(offer(want...)))
		}
		if got := take(t, cut, "/in"); !slices.Equal(got, want) {
			t.Errorf("after a power cut at step %d, the folder has %q", last, got)
		}

		got := take(t, disk, "/in")
		f.Disk = disk
		must(t, f.Place(offer(want...)))
		if got = append(got, take(t, disk, "/in")...); !slices.Equal(got, want) {
			t.Errorf("killed at step %d, the reader got %q", last, got)
		}
		if err == nil {
			return
		}
	}
}

func TestOtherContentIsNeitherOverwrittenNorAccepted(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "one.txt"), []byte("own"), 0o600))
	files := offer("one", "two", "three")
	files[1].Digest[0]++
	if err := open(t, nil, dir).Place(files); !errors.Is(err, errMismatch) {
		t.Errorf("got %v", err)
	}
	if got := take(t, vfs.Default, dir); !slices.Equal(got, []string{"own", "one"}) || files[1].Path+files[2].Path != "" {
		t.Errorf("the folder has %q", got)
	}
	if _, err := Open(t.Context(), dir); err == nil {
		t.Error("a second writer got in")
	}
}

func TestOnlyOldMarksAreSwept(t *testing.T) {
	f := open(t, nil, t.TempDir())
	must(t, f.Place(offer("one")))
	for _, c := range []struct {
		later time.Duration
		left  int
	}{{24 * time.Hour, 2}, {8 * 24 * time.Hour, 1}} {
		f.Now = func() time.Time { return time.Now().Add(c.later) }
		must(t, f.Sweep())
		if names, _ := f.Disk.List(f.work); len(names) != c.left {
			t.Errorf("%s later there are %q", c.later, names)
		}
	}
}

func TestNameIsOnePlainFileOnEverySystem(t *testing.T) {
	plain := regexp.MustCompile(`^[\pL\pN][\pL\pN-]*_[\pL\pN-]+_[0-9a-f]{20}(\.[A-Za-z0-9]+){0,2}$`)
	pieces := rapid.SampledFrom([]string{"..", "/", `\`, "C:", "CON", "nul", ".", " ", "-", "\u202e", "\x1b", "é", "請求", ":stream", ".lnk", ".XML", strings.Repeat("長", 99)})
	text := rapid.Map(rapid.SliceOfN(pieces, 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		e := hop.Envelope{From: text.Draw(t, "from"), ID: text.Draw(t, "id") + "a", Properties: map[string]string{envelope.FileNameProperty: text.Draw(t, "name")}}
		name := Name(&e, time.Unix(0, 0))
		if !plain.MatchString(name) || len(name) > 140 || !utf8.ValidString(name) || strings.HasSuffix(name, ".lnk") {
			t.Fatalf("got %q", name)
		}
		if e.ID = strings.ToUpper(e.ID); strings.EqualFold(name, Name(&e, time.Unix(0, 0))) {
			t.Fatalf("ids that differ in case share %q", name)
		}
	})
}
