package engine_test

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestExpiryTimerGoesWithItsID(t *testing.T) {
	const day = 24 * time.Hour
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Time = 2 * time.Second })
	run(t, config, func(t *testing.T, n *node) {
		n.send("far", expiring(100*365*day))
		n.send("near", expiring(day))
		n.send("reused", expiring(day))
		n.drain("b")
		time.Sleep(10 * time.Second)
		if left := n.countTimers(store.ExpiryTimer); left != 0 {
			t.Errorf("%d timers are left", left)
		}
		n.send("reused", expiring(time.Second))
		time.Sleep(5 * time.Second)
		if dead := n.deadLetters(); len(dead) != 1 {
			t.Errorf("%d messages expired, not the one that reused an id", len(dead))
		}
		n.verify()
	})
}

func TestBackupKeepsTheFilesOfMessagesButNotThoseOfRefusedUploads(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Routes[0].Retention = 0 }), func(t *testing.T, n *node) {
		// spool returns a payload, with the name of its file.
		spool := func() (payload link.Payload, release func(), file string) {
			payload, release, err := n.Spool(t.Context(), bytes.NewReader(make([]byte, link.MaxInline+1)), link.MaxInline+1)
			n.check(err)
			n.check(n.Journal.View(func(r *journal.Reader) error {
				for name := range store.Read(r).LooseFiles() {
					if !store.Read(r).InUse(name) {
						file = name
					}
				}
				return nil
			}))
			return payload, release, file
		}
		exists := func(name string) bool {
			file, err := n.Journal.ReadFile(name, 0, 1)
			if errors.Is(err, fs.ErrNotExist) {
				return false
			}
			n.check(err)
			n.check(file.Close())
			return true
		}
		payload, release, accepted := spool()
		n.send("large", func(s *link.Submission) { s.Payload = payload })
		release()
		n.check(n.Backup(t.Context(), "operator", func(*journal.Journal, time.Time, func() error) error {
			_, release, refused := spool()
			release()
			n.drain("b")
			time.Sleep(5 * time.Second)
			if exists(refused) {
				t.Error("the file of a refused upload waits for the backup")
			}
			if !exists(accepted) {
				t.Error("a file that the backup needs is gone")
			}
			return nil
		}))
		time.Sleep(5 * time.Second)
		if exists(accepted) {
			t.Error("the file of a settled message has outlasted the backup")
		}
	})
}

func TestExpiredMessageInALongLeaseIsLookedAtEverLessOften(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("leased", expiring(5*time.Second))
		_, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 1, Lease: time.Hour})
		n.check(err)
		looks := map[store.Time]bool{}
		for range 3000 {
			time.Sleep(time.Second)
			n.check(n.Journal.View(func(r *journal.Reader) error {
				for timer := range store.Read(r).Timers(0) {
					looks[timer.Due] = true
				}
				return nil
			}))
		}
		if len(looks) > 100 {
			t.Errorf("it was looked at %d times in 50 minutes", len(looks))
		}
		time.Sleep(20 * time.Minute)
		n.want(ids(n.drain("b")))
		n.want(n.deadLetters(), "leased")
	})
}

// A syncCountingDisk counts the syncs of the journal's log.
type syncCountingDisk struct {
	vfs.FS
	syncs *atomic.Int64
}

func (d syncCountingDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".log") {
		return file, err
	}
	return syncCountingFile{file, d.syncs}, nil
}

func (d syncCountingDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.ReuseForWrite(old, name, category)
	return syncCountingFile{file, d.syncs}, err
}

type syncCountingFile struct {
	vfs.File
	syncs *atomic.Int64
}

func (f syncCountingFile) SyncData() error {
	f.syncs.Add(1)
	return f.File.SyncData()
}

func TestLargeMessagesThatExpireTogetherFailAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int64
		memory := vfs.NewCrashableMem()
		n := startThrough(t, memory, syncCountingDisk{memory, &syncs})
		const messages = 32
		for _, id := range series("m%d", messages) {
			n.send(id, carrying(strings.Repeat("x", 1<<20)), expiring(time.Minute))
		}
		time.Sleep(time.Minute - time.Millisecond)
		syncs.Store(0)
		time.Sleep(2 * time.Millisecond)
		synctest.Wait()
		if dead := len(n.deadLetters()); dead != messages || syncs.Load() < messages/5 {
			t.Errorf("%d MiB expired in %d writes", dead, syncs.Load())
		}
	})
}

func (n *node) countTimers(kinds ...store.TimerKind) (count int) {
	n.check(n.Journal.View(func(r *journal.Reader) error {
		for timer := range store.Read(r).Timers(0) {
			if slices.Contains(kinds, timer.Kind) {
				count++
			}
		}
		return nil
	}))
	return count
}

func TestTimersForALateReceiptGoWithTheirID(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) {
		c.Defaults.Window.Time, c.Defaults.ReceiptTimeout = 2*time.Second, 24*time.Hour
		c.Routes[0].Overdue.After = time.Hour
	})
	run(t, config, func(t *testing.T, n *node) {
		n.sendAll("1", "2")
		n.drain("b")
		time.Sleep(10 * time.Second)
		if left := n.countTimers(store.ReceiptTimer, store.OverdueTimer); left != 0 {
			t.Errorf("%d timers are left", left)
		}
	})
}

func TestWaitThatAResumeEndsLeavesNoTimer(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("1")
		for range 5 {
			lease := n.pull("x", 1)
			later := engine.HandBack{Ref: engine.Ref{From: "a", ID: lease.Messages[0].ID}, After: engine.Duration(24 * time.Hour)}
			_, err := n.Ack(t.Context(), "x", "x", lease.ID, nil, later)
			n.check(err)
			time.Sleep(time.Second)
			_, err = n.PauseSubscription(t.Context(), named("s"), false)
			n.check(err)
		}
		if left := n.countTimers(store.RetryTimer); left != 0 {
			t.Errorf("%d timers are left", left)
		}
	})
}
