package engine_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func withQuota(bytes int64) func(*engine.Config) {
	return func(c *engine.Config) {
		terms := c.Defaults
		terms.Quota = bytes
		c.Parties = map[string]engine.Party{"a": {MaySendTo: pattern.List{"b"}, Terms: terms}, "b": {}}
	}
}

func TestRepeatGetsItsReceiptAndOtherContentIsRefused(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		first := n.send("g/1")
		n.powerCut()
		if again := n.send("g/1"); first.Duplicate || !again.Duplicate || again.Digest != first.Digest {
			t.Errorf("first %+v, again %+v", first, again)
		}
		_, err := n.try("g/1", carrying("other"))
		n.refused(err, hop.IDConflict)
		_, err = n.try("h/1")
		n.refused(err, hop.IDConflict)
		if n.send("g/1", func(s *link.Submission) { s.From = "c" }).Duplicate {
			t.Error("ids are not per sender")
		}
		n.want(ids(n.drain("b")), "1", "1")
		if state := n.send("g/1").State; state != hop.Delivered {
			t.Errorf("a late repeat is told %s", state)
		}
	})
}

func TestBatchIsStoredWholeOrNotAtAllAndARefusalTakesNoID(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		_, err := n.Accept(t.Context(), link.Request{
			Messages:    []link.Submission{submission("1"), submission("2", func(s *link.Submission) { s.To = "nobody" })},
			Checkpoints: []link.Checkpoint{{Key: "k", New: []byte("v")}},
		})
		n.refused(err, hop.UnknownRecipient)
		if which, _ := errors.AsType[*link.MessageError](err); which.Index != 1 {
			t.Errorf("blamed message %d", which.Index)
		}
		if value, _ := n.Load("k"); value != nil {
			t.Error("the checkpoint moved")
		}
		n.sendAll("2", "1", "2")
		n.want(ids(n.drain("b")), "2", "1")
	})
}

func TestStaleCheckpointFencesItsRequest(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.check(n.Save(t.Context(), link.Checkpoint{Key: "k", New: []byte("2")}))
		_, err := n.Accept(t.Context(), link.Request{
			Messages: []link.Submission{submission("1")}, Checkpoints: []link.Checkpoint{{Key: "k", Old: []byte("1"), New: []byte("3")}},
		})
		if !errors.Is(err, link.ErrStale) {
			t.Errorf("got %v", err)
		}
		n.want(ids(n.drain("b")))
	})
}

func TestIDIsTakenForItsWindowAndWhileUnsettled(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Time = time.Minute }), func(t *testing.T, n *node) {
		n.sendAll("settled", "swept")
		n.drain("b")
		n.send("unsettled")
		time.Sleep(59 * time.Second)
		if !n.send("settled").Duplicate {
			t.Error("forgotten within the window")
		}
		time.Sleep(time.Second)
		if n.send("settled").Duplicate {
			t.Error("remembered beyond the window")
		}
		time.Sleep(time.Minute)
		if !n.send("unsettled").Duplicate || !n.send("settled").Duplicate {
			t.Error("an unsettled message lost its id")
		}
		_, err := n.Status(ref("swept"))
		n.refused(err, hop.NotFound)
	})
}

func TestWindowCanCount(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Count = 2 }), func(t *testing.T, n *node) {
		n.sendAll("1", "2", "3")
		n.drain("b")
		if !n.send("2").Duplicate || n.send("1").Duplicate {
			t.Error("the window is not the last two messages")
		}
	})
}

func TestOnlyAnIdempotentRepeatIsFlaggedAndDelivered(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.FlagDuplicates = true }), func(t *testing.T, n *node) {
		for range 2 {
			n.send("plain")
			n.send("g/safe", numbered(1), func(s *link.Submission) { s.AskedIdempotent = new(true) })
		}
		got := n.drain("b")
		if len(got) != 3 || got[2].Derived != hop.Repeat || got[2].Original != "safe" || got[2].Sequence != 0 || got[2].Digest != got[1].Digest {
			t.Errorf("got %+v", got)
		}
	})
}

func TestQuotaStopsNewMessagesButNotRepeatsOrTheMissingNumber(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(600)), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2))
		n.send("g/3", numbered(3))
		n.powerCut()
		_, err := n.try("g/4", numbered(4))
		n.refused(err, hop.QuotaExceeded)
		_, err = n.try("huge", carrying(strings.Repeat("x", 600)))
		n.refused(err, hop.TooLarge)
		n.send("g/3", numbered(3))
		n.send("g/1", numbered(1))
		n.want(ids(n.drain("b")), "1", "2", "3")
		n.sendAll("x", "y")
	})
}

func TestShortDiskGivesUpRetainedMessagesAndThenRefusesButDrains(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.send("retained")
		n.drain("b")
		n.send("unsettled")
		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1, TotalBytes: 1 << 30})
		time.Sleep(2500 * time.Millisecond)
		_, err := n.Message(ref("retained"))
		n.refused(err, hop.NotFound)
		// This write takes the last byte.
		n.check(n.Save(n.t.Context(), link.Checkpoint{Key: "k", New: []byte("v")}))
		_, err = n.try("new")
		n.refused(err, hop.DiskFull)
		n.refused(n.Ready(), hop.DiskFull)
		n.send("unsettled")
		n.want(ids(n.drain("b")), "unsettled")

		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 30, TotalBytes: 1 << 30})
		time.Sleep(2 * time.Second)
		n.send("new")
	})
}

func TestRetentionEndsPayloadsButNotTrailsAndAStuckMessagePinsNothing(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("stuck")
		_, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 1, Lease: 3 * time.Hour})
		n.check(err)
		n.send("large", n.spool(2<<20))
		n.sendAll(series("%d", 200)...)
		time.Sleep(time.Minute)
		n.drain("b")
		delivered := time.Now()
		time.Sleep(59 * time.Minute)
		_, err = n.Message(ref("100"))
		n.check(err)
		if n.payloadFiles() != 1 {
			t.Error("a retained payload's file is gone")
		}
		n.powerCut()
		time.Sleep(2 * time.Minute)
		_, err = n.Message(ref("100"))
		n.refused(err, hop.NotFound)
		if n.payloadFiles() != 0 {
			t.Error("a file outlived its retention")
		}
		if trail := n.status("100").Trail; len(trail) != 2 || !trail[1].At.Equal(delivered) {
			t.Errorf("trail %+v", trail)
		}
		n.wantTrail("stuck", hop.Stored, "stored")
	})
}

func TestUploadThatBreaksOffLeavesNothing(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.MaxPayload = 3 << 20 }), func(t *testing.T, n *node) {
		megabytes := func(count int) io.Reader { return strings.NewReader(strings.Repeat("x", count<<20)) }
		_, _, err := n.Spool(t.Context(), io.MultiReader(megabytes(2), iotest.ErrReader(io.ErrUnexpectedEOF)), -1)
		if !errors.Is(err, io.ErrUnexpectedEOF) || hop.CodeOf(err) != "" {
			t.Errorf("got %v", err)
		}
		_, _, err = n.Spool(t.Context(), megabytes(4), -1)
		n.refused(err, hop.TooLarge)
		_, _, err = n.Spool(t.Context(), megabytes(2), -1)
		n.check(err)
		time.Sleep(2 * time.Second)
		if n.payloadFiles() != 1 {
			t.Errorf("%d files, and one upload is in a caller's hands", n.payloadFiles())
		}
		n.powerCut()
		time.Sleep(2 * time.Second)
		if n.payloadFiles() != 0 {
			t.Error("a crash left a file for good")
		}
	})
}

func TestSpoolKeepsEveryByteAtEverySize(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		for _, size := range []int{0, 1, 4096, 4097, link.MaxInline, link.MaxInline + 1} {
			for _, said := range []int{-1, size, size / 2} {
				data := strings.Repeat("0123456789", size/10+1)[:size]
				payload, release, err := n.Spool(t.Context(), iotest.HalfReader(strings.NewReader(data)), int64(said))
				n.check(err)
				got, err := link.ReadAll(payload)
				n.check(err)
				if _, inMemory := payload.Bytes(); string(got) != data || inMemory != (size <= link.MaxInline) {
					t.Errorf("size %d, said to be %d: %d bytes, in memory: %v", size, said, len(got), inMemory)
				}
				release()
			}
		}
	})
}

func TestDamagedFileIsNeverReadToItsEndAndBecomesADeadLetter(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.send("large", n.spool(2<<20))
		files, _ := n.Disk.List("/data/payloads")
		stored, err := n.Disk.UnsafeGetFileDataBuffer("/data/payloads/" + files[0])
		n.check(err)
		stored[77] ^= 1
		_, err = link.ReadAll(n.pull("b", 1).Messages[0].Payload)
		n.refused(err, hop.Damaged)
		time.Sleep(time.Hour)
		n.drain("b")
		n.want(n.deadLetters(), "large")

		stored[77] ^= 1
		n.check(n.Retry(n.t.Context(), "operator", engine.Ref{From: "a", ID: "large"}))
		_, err = link.ReadAll(n.pull("b", 1).Messages[0].Payload)
		n.check(err)
	})
}

func TestFragmentsResumeAfterAPowerCut(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		add := func(key string, offset int64, data string, want int64) {
			t.Helper()
			if held, err := n.Fragments().Append(t.Context(), key, offset, []byte(data)); held != want || err != nil {
				t.Fatalf("held %d, want %d: %v", held, want, err)
			}
		}
		add("k", 3, "def", 0)
		add("k", 0, "abc", 3)
		n.powerCut()
		add("k", 6, "ghi", 3)
		add("k", 0, "XYZ", 3)
		add("k", 2, "Zdef", 6)
		whole, err := n.Fragments().Whole(t.Context(), "k")
		n.check(err)
		n.send("1", func(s *link.Submission) { s.Payload = whole })
		n.check(n.Fragments().Drop(t.Context(), "k"))
		time.Sleep(3 * time.Second)
		if data, err := link.ReadAll(n.pull("b", 1).Messages[0].Payload); string(data) != "abcdef" {
			t.Errorf("read %q, %v", data, err)
		}
	})
}

func TestSourceKeepsWhatItCannotRouteAndAnOperatorCanRetryIt(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Sources = map[string]pattern.List{"in": {"*", "!secret"}} })
	run(t, config, func(t *testing.T, n *node) {
		to := func(name string) func(*link.Submission) { return func(s *link.Submission) { s.To = name } }
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromSource, Name: "in", Messages: []link.Submission{
			submission("g/1", to("new")), submission("g/2", to("new")), submission("3", to("secret")), submission("4", to("\x00")), submission("5"),
		}})
		n.check(err)
		n.want(n.deadLetters(), "1", "2", "3", "4")
		n.want(ids(n.drain("b")), "5")
		n.refused(n.Retry(t.Context(), "op", ref("1")), hop.UnknownRecipient)

		config.Routes = append(config.Routes, engine.Route{To: "*", Kind: engine.Mailbox})
		config.Sources = map[string]pattern.List{"in": {"*"}}
		n.check(n.restartWith(config))
		n.send("g/6", to("new"))
		for _, id := range []string{"2", "1", "3"} {
			n.check(n.Retry(t.Context(), "op", ref(id)))
		}
		n.refused(n.Retry(t.Context(), "op", ref("4")), hop.InvalidEnvelope)
		n.want(ids(n.drain("new")), "1", "2", "6")
		n.want(ids(n.drain("secret")), "3")
		n.want(n.deadLetters(), "4")
	})
}
