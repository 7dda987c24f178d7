package api

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestBadMessageIsRefusedByNameAndStoresNothing(t *testing.T) {
	routes := mailboxes()
	routes[0].To = "erp*"
	routes[0].Admit = func(e *hop.Envelope) error {
		if e.To == "erp-small" && e.Size > 3 {
			return hop.Errorf(hop.TooLarge, "the topic takes 3 bytes")
		}
		return nil
	}
	c := start(t, engine.Config{Routes: routes, MaxPayload: 100})
	for _, bad := range []struct {
		target, header string
		status         int
		code           hop.Code
		cause          string
	}{
		{"nobody", "", 404, hop.UnknownRecipient, "nobody"},
		{"erp-small", "", 413, hop.TooLarge, "topic"},
		{"erp", "Content-Digest: " + digestOf("other").String(), 400, hop.DigestMismatch, digestOf("body").String()},
		{"erp", "Content-Digest: sha-256=abc", 400, hop.InvalidRequest, "Content-Digest"},
		{"erp?id=b", "Idempotency-Key: a", 400, hop.InvalidRequest, "disagree"},
		{"erp?group=b", "Relay-Group: a", 400, hop.InvalidRequest, "disagree"},
		{"erp?type=b", "Relay-Type: a", 400, hop.InvalidRequest, "disagree"},
		{"erp?group=g&sequence=2", "Relay-Sequence: 1", 400, hop.InvalidRequest, "disagree"},
		{"erp?id=a&id=b", "", 400, hop.InvalidRequest, "more than once"},
		{"erp?id=", "", 400, hop.InvalidRequest, "empty"},
		{"erp?id=%zz", "", 400, hop.InvalidRequest, "query"},
		{"erp?id=a%0Ab", "", 400, hop.InvalidEnvelope, "control"},
		{"erp?group=g&sequence=-1", "", 400, hop.InvalidRequest, "sequence"},
		{"erp?sequence=1", "", 400, hop.InvalidEnvelope, "group"},
		{"erp", "Idempotency-Key: " + strings.Repeat("k", 1025), 400, hop.InvalidEnvelope, "1024"},
		{"erp", "Relay-Group: Zo\xeb", 400, hop.InvalidEnvelope, "UTF-8"},
		{"erp", "Relay-Last: true", 400, hop.InvalidEnvelope, "numbered"},
		{"erp", "Relay-Expires: soon", 400, hop.InvalidRequest, "Relay-Expires"},
		{"erp", "Relay-Wait: ever", 400, hop.InvalidRequest, "Relay-Wait"},
		{"erp", "Relay-Wait-Timeout: -1s", 400, hop.InvalidRequest, "Relay-Wait-Timeout"},
		{"erp", "Relay-Property-Big: " + strings.Repeat("v", 9000), 400, hop.InvalidEnvelope, "limit"},
	} {
		headers := []string{bad.header}[:min(1, len(bad.header))]
		c.post("/v1/to/"+bad.target, "body", headers...).refused(bad.status, bad.code, bad.cause)
	}
	over := strings.Repeat("x", 101)
	c.post("/v1/to/erp", over).refused(413, hop.TooLarge, "100")
	c.call(http.MethodPost, "/v1/to/erp", io.MultiReader(strings.NewReader(over))).refused(413, hop.TooLarge, "100")
	c.post("/v1/batch", `{"to":"erp","body":"`+over+`"}`).refused(413, hop.TooLarge, "line 1")
	equal(t, c.post("/v1/to/erp", "body", "Padding: "+strings.Repeat("x", 2*maxHeaderBytes)).status, 431)
	c.storedNothing()
	equal(t, c.post("/v1/to/erp?id=a", over[1:]).receipt().Duplicate, false)
}

func TestUnknownPathsAndMethodsGetProblems(t *testing.T) {
	c := openNode(t)
	for _, path := range []string{"/", "/v1/to/", "/v1/to/a/b", "/v2/to/a", "/healthz"} {
		c.post(path, "x").refused(404, hop.NotFound, path)
	}
	wrong := c.get("/v1/to/erp")
	wrong.refused(405, methodNotAllowed, "POST")
	equal(t, wrong.header.Get("Allow"), "POST")
	c.call("BREW", "/v1/messages/1", nil).refused(405, methodNotAllowed, "GET")
}

func TestCutOffBodyLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	c, _ := startOnDisk(t, dir, 0)
	const mark = "unfinished "
	large := strings.Repeat(mark, link.MaxInline/5)
	for _, cut := range []struct{ path, header, sent, cause string }{
		{"/v1/to/erp?id=1", "Content-Length: 100", mark, "cut off"},
		{"/v1/to/erp?id=1", fmt.Sprint("Content-Length: ", len(large)+1), large, "cut off"},
		{"/v1/to/erp?id=1", "Transfer-Encoding: chunked", "3\r\nabc\r\n", "cut off"},
		{"/v1/to/erp?id=1", "Transfer-Encoding: chunked", fmt.Sprintf("%x\r\n%s\r\n", len(large), large), "cut off"},
		{"/v1/to/erp?id=1", "Transfer-Encoding: chunked", "3\r\nabc\r\nzz\r\n", "chunk"},
		{"/v1/batch", "Content-Length: 100", `{"to":"erp"}` + "\n", "cut off"},
	} {
		w := c.dial("POST "+cut.path, cut.header)
		w.send(cut.sent)
		must(t, w.CloseWrite())
		w.answer().refused(400, hop.InvalidRequest, cut.cause)
	}
	c.storedNothing()
	// The engine sweeps such files in the background, and gives no sign of it.
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		left := filesHolding(t, dir, mark)
		if len(left) == 0 {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("parts of uploads are left in %q", left)
		}
	}
}

func filesHolding(t *testing.T, dir, text string) (paths []string) {
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestRefusalComesBeforeTheBodyIsSent(t *testing.T) {
	c := start(t, withParties(nil))
	ask := func(c client, path string, size int64, headers ...string) wire {
		return c.dial("POST "+path, append(headers, "Expect: 100-Continue", fmt.Sprint("Content-Length: ", size))...)
	}
	ask(c, "/v1/to/erp", 5).answer().refused(401, hop.Unauthenticated, "")
	ask(c.as("erp"), "/v1/to/globex", 5).answer().refused(403, hop.Forbidden, "")
	ask(c.as("acme"), "/v1/to/nobody", 5).answer().refused(404, hop.UnknownRecipient, "")
	ask(c.as("acme"), "/v1/to/erp", 3<<30).answer().refused(413, hop.TooLarge, "")
	ask(c.as("acme"), "/v1/to/erp", 5, "Relay-Sequence: 1").answer().refused(400, hop.InvalidEnvelope, "group")
	ask(c.as("acme"), "/v1/batch", maxBatchBytes+1).answer().refused(413, hop.TooLarge, "batch")

	w := ask(c.as("acme"), "/v1/to/erp", 5)
	equal(t, w.answer().status, http.StatusContinue)
	w.send("hello")
	equal(t, w.answer().receipt().Digest, digestOf("hello"))
}

func TestFullQuotaRefusesOnlyItsPartyUntilDrained(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Quota = 15_000 }))
	acme, payload := c.as("acme"), strings.Repeat("x", 10_000)
	acme.post("/v1/to/erp?id=1", payload).receipt()
	acme.post("/v1/to/erp?id=2", payload).refused(429, hop.QuotaExceeded, "")
	equal(t, acme.post("/v1/to/erp?id=1", payload).receipt().Duplicate, true)
	c.as("globex").post("/v1/to/erp", payload).receipt()
	equal(t, len(c.as("erp").drain("erp")), 2)
	equal(t, acme.post("/v1/to/erp?id=2", payload).receipt().Duplicate, false)
}

func TestFullDiskRefusesIntakeWhileDrainingGoesOn(t *testing.T) {
	dir := t.TempDir()
	c, stop := startOnDisk(t, dir, 0)
	c.post("/v1/to/erp", "before").receipt()
	stop()
	c, _ = startOnDisk(t, dir, 1<<60)
	c.post("/v1/to/erp", "after").refused(503, hop.DiskFull, "")
	c.post("/v1/batch", `{"to":"erp"}`).refused(503, hop.DiskFull, "")
	equal(t, bodies(c.drain("erp")), []string{"before"})
}

func TestSteadyUploadOutlastsTheDeadlineAndATrickleDoesNot(t *testing.T) {
	simulate(t, engine.Config{}, http1, func(t *testing.T, c client) {
		const pieces = 30
		var uploads sync.WaitGroup
		defer uploads.Wait()
		upload := func(piece string) answer {
			conn, err := c.server.Client().Transport.(*http.Transport).DialContext(t.Context(), "", "")
			must(t, err)
			defer conn.Close()
			fmt.Fprintf(conn, "POST /v1/to/erp HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", pieces*len(piece))
			uploads.Go(func() {
				for range pieces {
					time.Sleep(defaultPace.period / 10)
					if _, err := io.WriteString(conn, piece); err != nil {
						return
					}
				}
			})
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			return readAnswer(t, response, err)
		}
		upload("x").refused(408, tooSlow, "32768 bytes")
		c.storedNothing()
		upload(strings.Repeat("x", defaultPace.bytes)).receipt()
	})
}

func TestWaitingIsNotMistakenForASlowClient(t *testing.T) {
	wait := defaultPace.period * 3 / 2
	for _, over := range []protocol{http1, http2} {
		simulate(t, engine.Config{}, over, func(t *testing.T, c client) {
			for path, status := range map[string]int{"/v1/to/erp": 202, "/v1/mailboxes/idle/pull?wait=" + wait.String(): 200} {
				began := time.Now()
				equal(t, c.post(path, "{}", "Relay-Wait: delivered", "Relay-Wait-Timeout: "+wait.String()).status, status)
				if waited := time.Since(began); waited < wait {
					t.Errorf("%s over %s ended after %s", path, over, waited)
				}
			}
		})
	}
}

func TestClientThatStopsReadingIsDropped(t *testing.T) {
	failed := make(chan error, 1)
	r := newRouter(zerolog.Nop())
	r.pace.period = 400 * time.Millisecond
	r.get("/", func(x *exchange) error {
		_, err := x.Write(make([]byte, 64<<20))
		failed <- err
		return nil
	})
	listen(t, nil, r).dial("GET /")
	select {
	case err := <-failed:
		if !os.IsTimeout(err) {
			t.Errorf("got %v", err)
		}
	case <-time.After(patience):
		t.Error("the handler is still writing")
	}
}
