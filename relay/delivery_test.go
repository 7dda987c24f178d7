package relay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit/workload"
)

// multipartOf returns a document in Latin-1 with an attachment of random bytes.
func multipartOf(attachmentSize int) (body, contentType string) {
	var out bytes.Buffer
	parts := multipart.NewWriter(&out)
	document, _ := parts.CreatePart(map[string][]string{"Content-Type": {"text/xml; charset=ISO-8859-1"}, "Content-Id": {"<invoice>"}})
	_, _ = io.WriteString(document, "<Stra\xdfe/>\r\n\n--\r\n")
	attachment, _ := parts.CreatePart(map[string][]string{"Content-Type": {"application/pdf"}})
	_, _ = io.CopyN(attachment, rand.NewChaCha8([32]byte{}), int64(attachmentSize))
	_ = parts.Close()
	return "preamble\r\n" + out.String() + "epilogue", `multipart/related; type="text/xml"; start="<invoice>"; boundary=` + parts.Boundary()
}

func TestMultipartMessageKeepsItsPartsEvenOnARouteThatConvertsText(t *testing.T) {
	type arrival struct{ body, contentType string }
	calls := make(chan arrival, 1)
	config := hookConfig(t, "convert: {utf8: true}", func(_ http.ResponseWriter, r *http.Request) {
		calls <- arrival{verifiedBody(t, r), r.Header.Get("Content-Type")}
	})
	config.Routes = append(config.Routes, mustLoad(t, "routes: [{to: erp, mailbox: {}, convert: {utf8: true}}]").Routes...)
	node := serveConfig(t, t.Context(), config)

	for _, size := range []int{100, 2 * link.MaxInline} {
		var sent arrival
		sent.body, sent.contentType = multipartOf(size)
		node.post(t, "/v1/to/globex", sent.body, http.StatusAccepted, "Content-Type", sent.contentType)
		node.post(t, "/v1/to/erp", sent.body, http.StatusAccepted, "Content-Type", sent.contentType)

		m := node.pull(t, "erp")[0]
		pulled := arrival{string(m.Body), m.ContentType}
		if m.BodyURL != "" {
			_, pulled.body = exchange(http.DefaultClient, http.MethodGet, node.url+m.BodyURL, "")
		}
		for way, got := range map[string]arrival{"webhook": receive(t, calls), "mailbox": pulled} {
			if got != sent {
				t.Errorf("%d bytes came by %s as %d, of type %q", len(sent.body), way, len(got.body), got.contentType)
			}
		}
	}
}

func TestReceiverThatNeverAnswersIsShownAsDownAndRecoveredFrom(t *testing.T) {
	var answering atomic.Bool
	answered := make(chan string, 1000)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if answering.Load() {
			answered <- string(body)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	// With one attempt, a time-out that was put down to the message would make a dead letter.
	node := serveText(t, fmt.Sprintf("routes: [{to: globex, webhook: {url: %q, timeout: 500ms}, retry: {attempts: 1, probe: 50ms}}]", server.URL))
	node.post(t, "/v1/to/globex?group=g", "one", http.StatusAccepted)
	node.post(t, "/v1/to/globex?group=g", "two", http.StatusAccepted)

	var shown engine.LinkStatus
	await(t, "the link to be down", func() bool {
		shown = listed[engine.LinkStatus](t, node, "/links")[0]
		return shown.Health == engine.Down
	})
	if shown.Backlog != 2 || shown.Since.IsZero() || !strings.Contains(shown.LastError, "500ms") {
		t.Errorf("the link is shown as %+v", shown)
	}

	answering.Store(true)
	await(t, "the backlog to leave", func() bool {
		shown = listed[engine.LinkStatus](t, node, "/links")[0]
		return shown.Health == engine.Up && shown.Backlog == 0
	})
	if dead := listed[engine.Detail](t, node, "/dead-letters"); len(dead) > 0 {
		t.Fatalf("dead letters: %+v", dead)
	}
	if first := receive(t, answered); first != "one" {
		t.Errorf("%q came first", first)
	}
	await(t, "the second message", func() bool { return receive(t, answered) == "two" })
}

func TestOneFailingGroupOfAThousandHoldsNoOtherAndArrivesWholeAfterARetry(t *testing.T) {
	const groups, each, badGroup = 1000, 3, "order-7"
	var history workload.History
	var mended atomic.Bool
	config := hookConfig(t, "", func(w http.ResponseWriter, r *http.Request) {
		m := workload.Message{ID: r.Header.Get("Relay-Id"), Group: r.Header.Get("Relay-Group"), Payload: []byte(verifiedBody(t, r))}
		if m.Group == badGroup && !mended.Load() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		history.Received(m)
	})
	config.Routes[0].Retry.Attempts = 3
	plan := workload.Plan{Seed: 1, Groups: groups, MaxFill: 16}
	sendBatch := func(node served, from, to int) {
		var lines strings.Builder
		for number := from; number < to; number++ {
			m := plan.Message(number)
			history.Sent(m)
			history.Acknowledged(m.ID)
			_ = json.NewEncoder(&lines).Encode(map[string]any{"to": "globex", "id": m.ID, "group": m.Group, "body_base64": m.Payload})
		}
		node.post(t, "/v1/batch", lines.String(), http.StatusAccepted)
	}
	awaitReceived := func(count int) {
		await(t, fmt.Sprint(count, " messages"), func() bool {
			_, received := history.Progress()
			return received >= count
		})
	}

	node := serveConfig(t, t.Context(), config)
	sendBatch(node, 0, groups*(each-1))
	awaitReceived((groups - 1) * (each - 1))
	await(t, "a dead letter", func() bool { return len(listed[engine.Detail](t, node, "/dead-letters")) > 0 })
	if err := node.Close(); err != nil {
		t.Fatal(err)
	}

	// The receiver would take the group now, so whatever slipped past the dead letter would show.
	mended.Store(true)
	node = serveConfig(t, t.Context(), config)
	sendBatch(node, groups*(each-1), groups*each)
	awaitReceived((groups - 1) * each)
	held := listed[engine.HeldGroup](t, node, "/held-groups")
	if len(held) != 1 || held[0].Group != badGroup || held[0].Parked != each || held[0].First.Standing != engine.Dead {
		t.Fatalf("held: %+v", held)
	}

	node.operate(t, "/messages/anonymous/"+held[0].First.ID+"/retry")
	awaitReceived(groups * each)
	if err := history.Verdict().Err(); err != nil {
		t.Error(err)
	}
}
