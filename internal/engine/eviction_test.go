package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
)

// A fillingDisk has as much free as its payload files leave.
type fillingDisk struct {
	*vfs.MemFS
	size uint64
}

func (d fillingDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	free := d.size
	names, _ := d.List("/data/payloads")
	for _, name := range names {
		if info, err := d.Stat("/data/payloads/" + name); err == nil {
			free -= uint64(info.Size())
		}
	}
	return vfs.DiskUsage{AvailBytes: free, TotalBytes: d.size}, nil
}

func startOnFillingDisk(t *testing.T, size uint64) *node {
	memory := vfs.NewCrashableMem()
	return startThrough(t, memory, fillingDisk{memory, size})
}

// startThrough starts a node on a disk that wraps memory.
func startThrough(t *testing.T, memory *vfs.MemFS, disk vfs.FS) *node {
	ctx := host.With(context.Background(), host.Host{Disk: disk})
	j, err := journal.Open(ctx, journal.Options{Dir: "/data", Node: "here"})
	if err != nil {
		t.Fatal(err)
	}
	config := routed(engine.Mailbox)
	config.MaxPayload = engine.DefaultMaxPayload
	for i := range config.Routes {
		config.Routes[i].Lease = engine.DefaultLease
	}
	e, err := engine.Open(ctx, j, config)
	if err != nil {
		t.Fatal(err)
	}
	n := &node{&enginetest.Node{Engine: e, Journal: j, Disk: memory}, t}
	t.Cleanup(n.Close)
	return n
}

func TestBacklogTakesOnlyAsManyRetainedMessagesAsItNeedsRoomFor(t *testing.T) {
	testkit.Bulky(t)
	synctest.Test(t, func(t *testing.T) {
		const size = 2 << 20
		// Retained messages go once less than 64 MiB are free, so this has room for twelve.
		n := startOnFillingDisk(t, 64<<20+12*size)
		retained := series("%d", 12)
		for _, id := range retained {
			n.send(id, n.spool(size))
			n.drain("b")
		}
		n.send("unread", n.spool(size), func(s *link.Submission) { s.From, s.To = "other", "a" })
		time.Sleep(10 * time.Second)
		var kept []string
		for _, id := range retained {
			if _, err := n.Message(ref(id)); err == nil {
				kept = append(kept, id)
			}
		}
		// The node frees 8 MiB more than it lacks.
		if len(kept) < 6 || len(kept) == len(retained) {
			t.Fatalf("%v are kept", kept)
		}
		n.want(kept, retained[len(retained)-len(kept):]...)
	})
}
