package main

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestPullKeepsHostileNamesInTheFolderAndApart(t *testing.T) {
	n, inbox := openNode(t, ""), filepath.Join(t.TempDir(), "inbox")
	for _, id := range []string{"../../up", "a", "A", `C:\CON`, "..", "\"quoted\"\u202e"} {
		exits(t, 0, "send", n.partner, "erp", saved(t, "x", "same"), "--id", id, "--property=filename=../../x.xml")
		exits(t, 0, "trace", n.admin, id).has("State stored")
		exits(t, 0, "trace", n.partner, id).has("State stored")
	}
	exits(t, 0, "pull", n.partner, "erp", inbox, "--max=1", "--envelopes").has("anonymous_x_", ".xml", "Pulled 1")
	if got := emptied(t, inbox); len(got) != 2 || !strings.Contains(got[1], `"id":"../../up"`) {
		t.Errorf("got %q", got)
	}
	o := exits(t, 0, "pull", n.partner, "erp", inbox, "--json").has(`"id":"\"quoted\"\u202e"`)
	beside, _ := os.ReadDir(filepath.Dir(inbox))
	work, _ := os.ReadDir(filepath.Join(inbox, ".relay"))
	if got := emptied(t, inbox); len(got) != 5 || len(beside) != 1 || len(work) != 1 {
		t.Errorf("got %q, beside %v, with %v left over\n%s", got, beside, work, o.stdout)
	}
}

func TestPullThatCouldNotAcknowledgeWritesNothingTwice(t *testing.T) {
	n, inbox := openNode(t, ""), t.TempDir()
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", "first"), saved(t, "b", ""))
	deaf := n.behind(t, func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/ack") {
			panic(http.ErrAbortHandler)
		}
		node.ServeHTTP(w, r)
	})
	exits(t, exitAgain, "pull", deaf, "erp", inbox, "--lease=50ms", "--retry-for=0")
	if got := emptied(t, inbox); !slices.Equal(got, []string{"first", ""}) {
		t.Fatalf("got %q", got)
	}
	exits(t, 0, "pull", n.partner, "erp", inbox, "--wait=1m").has("only acknowledged", "Pulled 0")
	if got := emptied(t, inbox); len(got) > 0 {
		t.Errorf("written again: %q", got)
	}
	exits(t, 0, "status", n.admin).has("mailbox/* up 0")
}

func TestPullResumesADownloadAndAcknowledgesNoDamagedOne(t *testing.T) {
	n, inbox := openNode(t, ""), t.TempDir()
	var damage, resumed atomic.Bool
	rough := n.behind(t, func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		if r.Method != http.MethodGet || r.Header.Get("Range") != "" {
			resumed.CompareAndSwap(false, r.Method == http.MethodGet)
			node.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		node.ServeHTTP(whole, r)
		maps.Copy(w.Header(), whole.Header())
		half := whole.Body.Bytes()[:len(large)/2]
		if damage.Load() {
			half[0]++
		}
		_, _ = w.Write(half)
	})
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", large))
	exits(t, 0, "pull", rough, "erp", inbox, "--lease=1h")
	if got := emptied(t, inbox); !slices.Equal(got, []string{large}) || !resumed.Load() {
		t.Errorf("got %d files; resumed: %t", len(got), resumed.Load())
	}
	damage.Store(true)
	exits(t, 0, "send", n.partner, "erp", saved(t, "b", large), "--id=b")
	exits(t, exitFailure, "pull", rough, "erp", inbox, "--lease=1h").has("does not match")
	exits(t, 0, "trace", n.admin, "b").has("State stored")
	if got := emptied(t, inbox); len(got) > 0 {
		t.Error("the damaged file was placed")
	}
}

func TestPullTakesWhatARouteConverted(t *testing.T) {
	n, inbox := openNode(t, "routes: [{to: erp, mailbox: {}, convert: {utf8: true}}]"), t.TempDir()
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", "caf\xe9"), "--content-type=text/plain; charset=iso-8859-1")
	exits(t, 0, "pull", n.partner, "erp", inbox)
	if got := emptied(t, inbox); !slices.Equal(got, []string{"café"}) {
		t.Errorf("got %q", got)
	}
}

func TestFollowAcknowledgesWhatItHasPlacedWhenItIsStopped(t *testing.T) {
	n := openNode(t, "")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, stdout := io.Pipe()
	ended := make(chan int)
	var stderr bytes.Buffer
	go func() {
		code := run(ctx, []string{"pull", n.partner, "erp", t.TempDir(), "--follow"}, stdout, &stderr)
		_ = stdout.Close()
		ended <- code
	}()
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", "a"), "--id=a")
	// The command is stopped while it prints the path, which is before it acknowledges.
	_, _ = printed.Read(make([]byte, 1))
	stop()
	_, _ = io.Copy(io.Discard, printed)
	if code := <-ended; code != 0 {
		t.Fatalf("exit %d: %s", code, &stderr)
	}
	exits(t, 0, "trace", n.admin, "a").has("State delivered")
}

func TestPullKeepsItsLeaseDuringALongDownload(t *testing.T) {
	n := openNode(t, "")
	extended := make(chan struct{})
	noteExtension := sync.OnceFunc(func() { close(extended) })
	slow := n.behind(t, func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		if r.Method == http.MethodGet {
			select {
			case <-extended:
			case <-r.Context().Done():
			}
		}
		answer := httptest.NewRecorder()
		node.ServeHTTP(answer, r)
		if strings.HasSuffix(r.URL.Path, "/extend") && answer.Code == http.StatusOK {
			noteExtension()
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
	exits(t, 0, "send", n.partner, "erp", saved(t, "a", large))
	exits(t, 0, "pull", slow, "erp", t.TempDir(), "--lease=300ms").has("Pulled 1")
}

func TestPullWritesAFileForEachOfSeveralEqualMessages(t *testing.T) {
	// Without a window, an id is free again as soon as its message is delivered.
	n, inbox := openNode(t, "defaults: {duplicate_window: 0}"), t.TempDir()
	for _, from := range []string{"acme", "globex", "acme"} {
		exits(t, 0, "send", n.partner, "erp", saved(t, "order", "same"), "--id=1", "--from", from)
		exits(t, 0, "pull", n.partner, "erp", inbox).has("Pulled 1")
	}
	if got := emptied(t, inbox); len(got) != 3 {
		t.Errorf("three messages made the files %q", got)
	}
}
