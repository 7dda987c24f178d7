package relay

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
)

const signingSecret = "whsec_cmVsYXkgdGVzdHMgc2lnbiB3aXRoIHRoaXMga2V5ISE="

func hookConfig(t *testing.T, more string, handler http.HandlerFunc) Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return mustLoad(t, fmt.Sprintf(
		"routes: [{to: globex, webhook: {url: %q, signing_secret: %q}, retry: {interval: 5ms}, %s}]", server.URL, signingSecret, more))
}

func gzipText(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func verifiedBody(t *testing.T, r *http.Request) string {
	body, _ := io.ReadAll(r.Body)
	verifier, _ := standardwebhooks.NewWebhook(signingSecret)
	if err := verifier.Verify(body, r.Header); err != nil {
		t.Error(err)
	}
	return string(body)
}

func TestWebhookRetriesUnderOneIDAndKeepsTheGroupsOrder(t *testing.T) {
	type call struct{ body, id string }
	calls := make(chan call, 10)
	var count atomic.Int32
	node := serveConfig(t, t.Context(), hookConfig(t, "", func(w http.ResponseWriter, r *http.Request) {
		calls <- call{verifiedBody(t, r), r.Header.Get("Webhook-Id")}
		if count.Add(1) <= 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	node.post(t, "/v1/to/globex?group=g", "one", http.StatusAccepted)
	if got := node.post(t, "/v1/to/globex?group=g", "two", http.StatusAccepted, "Relay-Wait", "delivered"); !strings.Contains(got, `"state":"delivered"`) {
		t.Fatal(got)
	}
	got := []call{receive(t, calls), receive(t, calls), receive(t, calls), receive(t, calls)}
	if got[0].body != "one" || got[1] != got[0] || got[2] != got[0] || got[3].body != "two" || got[3].id == got[0].id || len(calls) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestWebhookAnswersASenderWhoWaitsForTheReply(t *testing.T) {
	node := serveConfig(t, t.Context(), hookConfig(t, "", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "the price of ", verifiedBody(t, r))
	}))
	if got := node.post(t, "/v1/to/globex", "tea", http.StatusOK, "Relay-Wait", "reply"); got != "the price of tea" {
		t.Errorf("got %q", got)
	}
}

func TestWebhookUsesItsPrivateAuthorityClientCertificateAndHeaders(t *testing.T) {
	authority := testkit.NewAuthority(t)
	client, callers := authority.Issue(t, "relay"), make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		callers <- r.TLS.PeerCertificates[0].Subject.CommonName + " " + r.Header.Get("X-Api-Key")
	}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{authority.Issue(t, "globex", "in.example").TLS},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: authority.Pool(),
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	node := serveText(t, fmt.Sprintf(
		"routes: [{to: globex, webhook: {url: %q, headers: {x-api-key: k}, tls: {ca: %s, cert: %s, key: %s, server_name: in.example}}}]",
		server.URL, authority.CertFile, client.CertFile, client.KeyFile))
	node.post(t, "/v1/to/globex", "", http.StatusAccepted)
	if got := receive(t, callers); got != "relay k" {
		t.Errorf("got %q", got)
	}
}

func TestCallUnderWayFinishesWhileDrainingAndIsNotRepeated(t *testing.T) {
	bodies, answer := make(chan string, 10), make(chan struct{})
	config := hookConfig(t, "", func(_ http.ResponseWriter, r *http.Request) {
		bodies <- verifiedBody(t, r)
		select {
		case <-answer:
		case <-r.Context().Done():
		}
	})
	node := serveConfig(t, t.Context(), config)
	node.post(t, "/v1/to/globex?group=g", "one", http.StatusAccepted)
	receive(t, bodies)
	closed := closeInBackground(node)
	awaitInside(t, node, -1)
	close(answer)
	if err := receive(t, closed); err != nil {
		t.Fatal(err)
	}
	serveConfig(t, t.Context(), config).post(t, "/v1/to/globex?group=g", "two", http.StatusAccepted)
	if got := receive(t, bodies); got != "two" {
		t.Errorf("after the restart came %q", got)
	}
}

func TestCallCutOffAtTheDeadlineIsMadeAgain(t *testing.T) {
	bodies := make(chan string, 10)
	config := hookConfig(t, "", func(_ http.ResponseWriter, r *http.Request) {
		bodies <- verifiedBody(t, r)
		<-r.Context().Done()
	})
	config.DrainTimeout = 1
	node := serveConfig(t, t.Context(), config)
	node.post(t, "/v1/to/globex", "one", http.StatusAccepted)
	receive(t, bodies)
	if err := receive(t, closeInBackground(node)); err != nil {
		t.Fatal(err)
	}
	serveConfig(t, t.Context(), config)
	if got := receive(t, bodies); got != "one" {
		t.Errorf("after the restart came %q", got)
	}
}

func TestRouteConvertsWhatItCanAndFailsTheRestVisibly(t *testing.T) {
	bodies := make(chan string, 10)
	node := serveConfig(t, t.Context(), hookConfig(t, "convert: {gunzip: true, utf8: true, max_size: 4MiB}", func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Type") != "text/plain; charset=utf-8" || r.Header.Get("Content-Encoding") != "" {
			t.Errorf("got %v", r.Header)
		}
		bodies <- verifiedBody(t, r)
	}))
	send := func(id, text string) string {
		node.post(t, "/v1/to/globex?id="+id, gzipText(text), http.StatusAccepted,
			"Content-Type", "text/plain; charset=windows-1252", "Content-Encoding", "gzip", "Relay-Wait", "delivered")
		_, status := exchange(http.DefaultClient, http.MethodGet, node.url+"/v1/messages/"+id, "")
		return status
	}
	for id, text := range map[string]string{"undefined": "\x81", "huge": strings.Repeat("a", 5<<20)} {
		if got := send(id, text); !strings.Contains(got, `"state":"failed"`) || !strings.Contains(got, "ConversionFailed") {
			t.Errorf("%s: %s", id, got)
		}
	}
	for _, count := range []int{1, 1 << 20} {
		send(fmt.Sprint(count), strings.Repeat("\x80", count))
		if got := receive(t, bodies); got != strings.Repeat("€", count) {
			t.Errorf("got %d bytes for %d euro signs", len(got), count)
		}
	}
}

func TestMailboxGivesConvertedText(t *testing.T) {
	node := serveText(t, `routes: [{to: erp, mailbox: {}, convert: {utf8: true, charset: IBM037}}]`)
	node.post(t, "/v1/to/erp", "\xc9\xe2\xc1", http.StatusAccepted, "Content-Type", "application/edi-x12")
	if got := node.pull(t, "erp"); len(got) != 1 || string(got[0].Body) != "ISA" {
		t.Errorf("got %+v", got)
	}
}

// synctest fails a test that leaves a goroutine behind.
func TestCloseEndsEveryGoroutineWhileALinkIsDown(t *testing.T) {
	config := mustLoad(t, "log: {level: off}\nmin_free: 0\nroutes: [{to: globex, webhook: {url: 'http://127.0.0.1:1'}}]")
	synctest.Test(t, func(t *testing.T) {
		dials := make(chan struct{}, 100)
		node, err := Open(host.With(t.Context(), host.Host{
			Disk: vfs.NewMem(),
			Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
				dials <- struct{}{}
				<-ctx.Done()
				return nil, ctx.Err()
			},
		}), config)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := node.Send(t.Context(), hop.Envelope{To: "globex"}, nil); err != nil {
			t.Error(err)
		}
		<-dials
		if err := node.Close(); err != nil {
			t.Error(err)
		}
	})
}
