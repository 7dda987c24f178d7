package engine_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/journal"
)

// disksDuringStart starts a copy of the node, and returns what a power cut would leave before each sync.
func (n *node) disksDuringStart(config engine.Config) (disks []*vfs.MemFS) {
	var mu sync.Mutex
	disk := n.Snapshot()
	watched := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			mu.Lock()
			defer mu.Unlock()
			disks = append(disks, disk.CrashClone(vfs.CrashCloneCfg{}))
		}
		return nil
	}))
	ctx := host.With(n.t.Context(), host.Host{Disk: watched})
	j, err := journal.Open(ctx, journal.Options{Dir: "/data", Node: "here"})
	n.check(err)
	e, err := engine.Open(ctx, j, config)
	n.check(err)
	e.Close()
	n.check(j.Close())
	return disks
}

func TestNodeThatHasLostItsDiskCallsNoLeaseUnknown(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		var taken atomic.Bool
		disk := errorfs.Wrap(n.Snapshot(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if taken.Load() && strings.HasSuffix(op.Path, ".log") && op.Kind == errorfs.OpFileSyncData {
				taken.Store(false)
				return errorfs.ErrInjected
			}
			return nil
		}))
		ctx := host.With(t.Context(), host.Host{Disk: disk})
		j, err := journal.Open(ctx, journal.Options{Dir: "/data", Node: "here"})
		n.check(err)
		defer j.Close()
		replaced, err := engine.Open(ctx, j, routed(engine.Mailbox))
		n.check(err)
		defer replaced.Close()

		n.sendAll("g/1")
		lease := n.pull("b", 1)
		n.ack("b", lease)
		taken.Store(true)
		_, err = replaced.Ack(t.Context(), "b", "b", lease.ID, nil)
		n.refused(err, hop.Unavailable)
	})
}

func TestMoveThatBrokeOffIsFinishedBeforeRoutesChangeAgain(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll(series("g/%04d", 1200)...)
		halfMoved := n.disksDuringStart(routed(engine.Webhook))
		refusals := 0
		for _, disk := range halfMoved {
			err := n.restartOn(disk, routed(engine.Mailbox))
			if err != nil && strings.Contains(err.Error(), "broke off") {
				refusals++
				n.check(n.restartOn(disk, routed(engine.Webhook)))
				err = n.restartWith(routed(engine.Mailbox))
			}
			n.check(err)
			if got := ids(n.drain("b")); len(got) != 1200 || !slices.IsSorted(got) {
				t.Fatalf("got %d messages, from %s to %s", len(got), got[0], got[len(got)-1])
			}
		}
		if refusals == 0 {
			t.Error("no power cut struck during the move")
		}
	})
}
