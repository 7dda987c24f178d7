package engine_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// A stalledUpload gives nothing until it ends, and reports the buffer that waits for it.
type stalledUpload struct {
	buffers chan<- int
	end     <-chan struct{}
}

func (s stalledUpload) Read(p []byte) (int, error) {
	s.buffers <- len(p)
	<-s.end
	return 0, io.ErrUnexpectedEOF
}

func TestStalledUploadsStayWithinTheirPartysShareOfMemory(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Parties = map[string]engine.Party{"a": {}, "b": {}} })
	for name, size := range map[string]int64{"in memory": link.MaxInline, "to files": 5 << 20} {
		t.Run(name, func(t *testing.T) {
			run(t, config, func(t *testing.T, n *node) {
				const uploads, taken = 100, memory.Share - 2<<20
				n.Memory().Transfers.Empty("a").Resize(taken)
				buffers, end := make(chan int, uploads), make(chan struct{})
				for range uploads {
					go func() { _, _, _ = n.SpoolFrom(t.Context(), "a", stalledUpload{buffers, end}, size) }()
				}
				held := taken
				for range uploads {
					if buffer := <-buffers; buffer > memory.Small {
						held += buffer
					}
				}
				if held > memory.Share {
					t.Errorf("the party holds %d MiB", held>>20)
				}
				close(end)
				synctest.Wait()
			})
		})
	}
}

func TestUploadThatBecomesNoMessageIsRemovedBeforeItsSenderGoesOn(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		_, release, err := n.Spool(t.Context(), bytes.NewReader(make([]byte, link.MaxInline+1)), -1)
		n.check(err)
		release()
		if files := n.payloadFiles(); files != 0 {
			t.Errorf("%d files are left, which count against nobody", files)
		}
	})
}

func TestFilesOfSettledMessagesGoAsFastAsTheyAreSettled(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Routes[0].Retention = 0 }), func(t *testing.T, n *node) {
		for n.Memory().Transfers.Empty(rand.Text()).Resize(1 << 20) {
		}
		const messages = 1000
		for i := range messages {
			payload, release, err := n.Spool(t.Context(), bytes.NewReader(make([]byte, memory.Small)), memory.Small)
			n.check(err)
			n.send(strconv.Itoa(i), func(s *link.Submission) { s.Payload = payload })
			release()
		}
		if files := n.payloadFiles(); files != messages {
			t.Fatalf("%d files", files)
		}
		n.drain("b")
		time.Sleep(2500 * time.Millisecond)
		if files := n.payloadFiles(); files != 0 {
			t.Errorf("%d files are left", files)
		}
	})
}

func TestUnfinishedUploadsOfOnePeerShareOnePartOfTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 100 << 20
		n := startOnFillingDisk(t, size)
		n.check(n.reloadWith(routed(engine.Mailbox, func(c *engine.Config) { c.MaxPayload = 2 << 20 })))
		fragment := make([]byte, 1<<20)
		var err error
		for i := 0; err == nil; i++ {
			_, err = n.Fragments().Append(t.Context(), "faulty/"+strconv.Itoa(i), 0, fragment)
		}
		n.refused(err, hop.QuotaExceeded)
		if left := n.Journal.Headroom(); left < size/4 {
			t.Errorf("%d MiB are left to all others", left>>20)
		}
		_, err = n.Fragments().Append(t.Context(), "sound/1", 0, fragment)
		n.check(err)
	})
}
