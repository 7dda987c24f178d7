package salvage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/journal"
)

const sent = 400

var config = engine.Config{Routes: []engine.Route{{To: "b", Kind: engine.Mailbox, Retention: time.Hour}}}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func idOf(i int) string { return fmt.Sprintf("invoice-%04d", i) }

// payloadOf begins with a text that is found nowhere else. Small ones lie in tables, and others in blob files.
func payloadOf(i, size int) []byte {
	sum := sha256.Sum256([]byte(idOf(i)))
	return append(fmt.Appendf(nil, "payload %04d", i), bytes.Repeat(sum[:], size/len(sum))...)
}

func send(t *testing.T, n *enginetest.Node, i, size int) hop.Receipt {
	t.Helper()
	payload, release, err := n.Spool(t.Context(), bytes.NewReader(payloadOf(i, size)), -1)
	check(t, err)
	defer release()
	envelope := hop.Envelope{From: "a", To: "b", ID: idOf(i), Group: fmt.Sprint(i % 3)}
	receipts, err := n.Accept(t.Context(), link.Request{Messages: []link.Submission{{Envelope: envelope, Payload: payload}}})
	check(t, err)
	return receipts[0]
}

// filled returns the disk of a node that lost power two seconds after its last message.
func filled(t *testing.T, size int, inTables bool) *vfs.MemFS {
	n := enginetest.Start(t, "n", config)
	for i := range sent {
		send(t, n, i, size)
	}
	if time.Sleep(2 * time.Second); inTables {
		n = n.PowerCut()
	}
	defer n.Close()
	return n.Snapshot()
}

// flip changes one bit of the first file with a suffix that holds a text.
func flip(t *testing.T, disk *vfs.MemFS, dir, suffix, text string) {
	t.Helper()
	names, err := disk.List(dir)
	check(t, err)
	for _, name := range names {
		data, _ := disk.UnsafeGetFileDataBuffer(dir + "/" + name)
		if at := bytes.Index(data, []byte(text)); at >= 0 && strings.HasSuffix(name, suffix) {
			data[at] ^= 1
			return
		}
	}
	t.Fatalf("no %s file holds %q", suffix, text)
}

func on(t *testing.T, disk *vfs.MemFS) context.Context {
	return host.With(t.Context(), host.Host{Disk: disk})
}

// salvaged verifies and salvages a disk, and starts a node on the result.
func salvaged(t *testing.T, disk *vfs.MemFS) (n *enginetest.Node, summary *Summary, findings []Finding) {
	t.Helper()
	var foreseen []Finding
	verified, err := Verify(on(t, disk), "/data", "/data", func(f Finding) { foreseen = append(foreseen, f) })
	check(t, err)
	summary, err = Salvage(on(t, disk), "/data", "/new", func(f Finding) { findings = append(findings, f) })
	check(t, err)
	if fmt.Sprint(verified) != fmt.Sprint(summary) || !slices.Equal(foreseen, findings) {
		t.Errorf("verify said %+v: %+v, and salvage %+v: %+v", verified, foreseen, summary, findings)
	}
	again, err := Verify(on(t, disk), "/new", "/", func(f Finding) {
		if f.Kind != Spoilt {
			t.Errorf("the salvaged store is not sound: %+v", f)
		}
	})
	check(t, err)
	if again.IDs != summary.IDs {
		t.Errorf("%d ids, then %d", summary.IDs, again.IDs)
	}
	check(t, errors.Join(disk.RemoveAll("/data"), disk.Rename("/new", "/data")))
	return enginetest.StartOn(t, disk, "n", config), summary, findings
}

// drain returns the ids in the mailbox, and checks their bytes and their order.
func drain(t *testing.T, n *enginetest.Node, size int) (ids []string, err error) {
	last := map[string]string{}
	for {
		lease, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 50})
		if err != nil || lease.ID == "" {
			return ids, err
		}
		for _, m := range lease.Messages {
			var i int
			_, _ = fmt.Sscanf(m.ID, "invoice-%d", &i)
			if data, _ := m.Payload.Bytes(); !bytes.Equal(data, payloadOf(i, size)) || m.ID <= last[m.Group] {
				t.Errorf("%s came damaged or out of order", m.ID)
			}
			ids, last[m.Group] = append(ids, m.ID), m.ID
		}
		if _, err := n.Ack(t.Context(), "b", "b", lease.ID, nil); err != nil {
			return ids, err
		}
	}
}

func TestTornTailRecoversByItselfAndIsSound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := filled(t, 100, false)
		names, _ := disk.List("/data/journal")
		// Only the newest log is being written.
		name := "/data/journal/" + slices.Max(slices.DeleteFunc(names, func(n string) bool { return !strings.HasSuffix(n, ".log") }))
		log, err := disk.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
		check(t, err)
		written, _ := disk.UnsafeGetFileDataBuffer(name)
		_, err = log.WriteAt([]byte("half of a write that was never synced"), int64(len(bytes.TrimRight(written, "\x00"))))
		check(t, errors.Join(err, log.Close()))

		summary, err := Verify(on(t, disk), "/data", "/data", func(f Finding) { t.Errorf("found %+v", f) })
		check(t, err)
		ids, err := drain(t, enginetest.StartOn(t, disk, "n", config), 100)
		if err != nil || len(ids) != sent || summary.Queued["mailbox/b"] != sent {
			t.Errorf("%d delivered, %+v, %v", len(ids), summary, err)
		}
	})
}

func TestDamageStopsTheNodeAndSalvageAccountsForEveryMessage(t *testing.T) {
	for _, c := range []struct {
		name, suffix, text string
		size               int
	}{
		{"start of the log", ".log", "payload 0000", 1000},
		{"middle of the log", ".log", "payload 0300", 1000},
		{"end of the log", ".log", "payload 0398", 1000},
		{"table of messages", ".sst", "payload 0200", 100},
		{"blob file", ".blob", "payload 0200", 1000},
		{"table of ids", ".sst", "ids", 1000},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := filled(t, c.size, c.suffix != ".log")
				if c.text == "ids" {
					digest := sha256.Sum256(payloadOf(200, c.size))
					c.text = string(digest[:])
				}
				flip(t, disk, "/data/journal", c.suffix, c.text)
				for range 2 {
					if err := readEverything(t, disk, c.size); !errors.Is(err, journal.ErrDamaged) {
						t.Fatalf("the node went on: %v", err)
					}
				}

				n, summary, findings := salvaged(t, disk)
				if ids, _ := drain(t, n, c.size); len(ids) > 0 || summary.Findings[Unreadable] == 0 {
					t.Fatalf("%d were delivered before an operator said so; found %+v", len(ids), findings)
				}
				check(t, n.Resume(t.Context(), "op", "mailbox/b", nil))
				ids, err := drain(t, n, c.size)
				check(t, err)
				if len(ids) != summary.Queued["mailbox/b"] || len(ids) < sent*3/4 {
					t.Errorf("%d were delivered; salvage said %+v", len(ids), summary)
				}
				for i := range sent {
					status, err := n.Status(engine.Ref{From: "a", ID: idOf(i)})
					named := slices.ContainsFunc(findings, func(f Finding) bool { return f.Kind == Lost && f.ID == idOf(i) })
					if delivered := slices.Contains(ids, idOf(i)); delivered != (status.State == hop.Delivered) || named != (status.State == hop.Failed) ||
						send(t, n, i, c.size).Duplicate != delivered || !delivered && !named && (err == nil || c.suffix != ".log") {
						t.Fatalf("%s: delivered %v, named %v, status %+v, %v", idOf(i), delivered, named, status, err)
					}
				}
			})
		})
	}
}

// readEverything starts a node and looks at each message without settling any.
func readEverything(t *testing.T, disk *vfs.MemFS, size int) error {
	n, err := enginetest.Open(t, disk, "n", config)
	if err != nil {
		return err
	}
	defer n.Close()
	for i := range sent {
		m, err := n.Message(engine.Ref{From: "a", ID: idOf(i)})
		if err != nil {
			return errors.Join(err, n.Journal.Err())
		}
		if data, _ := m.Payload.Bytes(); !bytes.Equal(data, payloadOf(i, size)) {
			t.Errorf("%s was given out damaged", m.ID)
		}
	}
	return nil
}

func TestSpoiltPayloadFileIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := enginetest.Start(t, "n", config)
		send(t, n, 1, 2<<20)
		send(t, n, 2, 2<<20)
		n.Close()
		flip(t, n.Disk, "/data/payloads", "", "payload 0002")
		if _, _, findings := salvaged(t, n.Disk); len(findings) != 1 || findings[0].Kind != Spoilt || findings[0].ID != idOf(2) {
			t.Errorf("found %+v", findings)
		}
	})
}

func TestJournalThatWasEmptiedOrIsInUseIsNoticed(t *testing.T) {
	n := enginetest.Start(t, "n", config)
	send(t, n, 1, 100)
	if _, err := Verify(on(t, n.Disk), "/data", "/", func(Finding) {}); err == nil || !strings.Contains(err.Error(), "another node") {
		t.Errorf("verifying a running node: %v", err)
	}
	n.Close()
	check(t, n.Disk.RemoveAll("/data/journal"))
	if _, err := enginetest.Open(t, n.Disk, "n", config); !errors.Is(err, journal.ErrDamaged) {
		t.Errorf("opening: %v", err)
	}
}
