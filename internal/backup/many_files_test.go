package backup_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
)

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestManyFilesTakeLittleMemoryAndTheLastIsStillChecked(t *testing.T) {
	testkit.Bulky(t)
	const files = 34_000
	j, err := journal.Open(host.With(context.Background(), host.Host{Disk: vfs.NewMem()}), journal.Options{Dir: "/data", Node: "here"})
	must(t, err)
	defer j.Close()
	name := func(i int) string { return fmt.Sprintf("%032d", i) }
	must(t, j.Update(t.Context(), func(tx *journal.Tx) error {
		for i := range files {
			e := hop.Envelope{From: "a", To: "b", ID: strings.Repeat(name(i), 7), Size: 5, Digest: sha256.Sum256([]byte("sound"))}
			store.Write(tx).PutRecord(store.Queue("mailbox/b").Place(uint64(i+1)), &store.Record{Envelope: e, File: name(i)})
			store.Write(tx).KeepFile(name(i))
		}
		return nil
	}))
	// All other files are missing, which keeps the test quick.
	for i, content := range map[int]string{0: "sound", files - 2: "sound", files - 1: "other"} {
		_, err := j.WriteFile(name(i), 0, strings.NewReader(content))
		must(t, err)
	}

	var atFile, atEnd int64
	var out bytes.Buffer
	out.Grow(32 << 20)
	watch := hook(func() {
		if bytes.HasSuffix(out.Bytes(), []byte("other")) {
			atFile = liveBytes()
		}
	})
	must(t, backup.Write(io.MultiWriter(&out, watch), j, time.Now(), func() error { return nil }))
	atEnd = liveBytes()
	if held := (atFile - atEnd) >> 20; atFile == 0 || held > 6 {
		t.Errorf("the backup held %d MiB", held)
	}
	m, err := backup.Verify(t.Context(), &out)
	must(t, err)
	if m.Files != 3 || m.MissingFiles != files-2 {
		t.Errorf("the backup has %d files, and lacks %d", m.Files, m.MissingFiles)
	}
}
