package relay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
)

func TestSentMessageAndItsIDOutliveTheNode(t *testing.T) {
	config := mustLoad(t, "")
	envelope := hop.Envelope{To: "acme", ID: "1"}
	first := serveConfig(t, t.Context(), config)
	if _, err := first.Send(t.Context(), envelope, strings.NewReader("hello")); err != nil {
		t.Fatal(err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	second := serveConfig(t, t.Context(), config)
	if receipt, err := second.Send(t.Context(), envelope, strings.NewReader("hello")); err != nil || !receipt.Duplicate {
		t.Errorf("got %+v, %v", receipt, err)
	}
	if _, err := second.Send(t.Context(), envelope, nil); hop.CodeOf(err) != hop.IDConflict {
		t.Errorf("other content: %v", err)
	}
	if _, err := second.Send(t.Context(), hop.Envelope{From: "relay:relay", To: "acme"}, nil); err == nil {
		t.Error("a sender took the name of the node's notices")
	}
	if got := second.pull(t, "acme"); len(got) != 1 || string(got[0].Body) != "hello" || got[0].From != "anonymous" {
		t.Errorf("got %+v", got)
	}
}

func TestSendIsBoundByTheAgreement(t *testing.T) {
	node := serveText(t, "max_payload: 5\nparties: {acme: {may_send_to: globex, idempotent: false, group: all}, globex: {}}")
	for _, c := range []struct {
		envelope hop.Envelope
		payload  string
		want     hop.Code
	}{
		{hop.Envelope{From: "acme", To: "globex"}, "12345", ""},
		{hop.Envelope{From: "acme", To: "globex"}, "123456", hop.TooLarge},
		{hop.Envelope{From: "acme", To: "globex", Sequence: 1}, "", ""},
		{hop.Envelope{From: "globex", To: "acme"}, "", hop.Forbidden},
		{hop.Envelope{From: "stranger", To: "acme"}, "", hop.Forbidden},
		{hop.Envelope{To: "globex"}, "", hop.InvalidEnvelope},
		{hop.Envelope{From: "acme", To: "globex", Idempotent: true}, "", hop.Inconsistent},
		{hop.Envelope{From: "acme", To: "globex", Derived: hop.Notice}, "", hop.InvalidEnvelope},
		{hop.Envelope{From: "acme", To: "globex", Digest: hop.Digest{1}}, "", hop.DigestMismatch},
	} {
		if _, err := node.Send(t.Context(), c.envelope, strings.NewReader(c.payload)); hop.CodeOf(err) != c.want || (err == nil) != (c.want == "") {
			t.Errorf("%+v: got %v, want %q", c.envelope, err, c.want)
		}
	}
}

// startUpload returns once the node is reading a body of five bytes, none of which is sent yet.
func startUpload(t *testing.T, node served) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(node.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	fmt.Fprint(conn, "POST /v1/to/acme HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n")
	answers := bufio.NewReader(conn)
	if response, err := http.ReadResponse(answers, nil); err != nil || response.StatusCode != http.StatusContinue {
		t.Fatalf("got %v, %v", response, err)
	}
	return conn, answers
}

func closeInBackground(node served) <-chan error {
	closed := make(chan error, 1)
	go func() { closed <- node.Close() }()
	return closed
}

// awaitInside returns once so many requests are under way, or for -1 once the node takes no more.
func awaitInside(t *testing.T, node served, want int) {
	t.Helper()
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		node.requests.mu.Lock()
		reached := node.requests.inside == want || want < 0 && node.requests.empty != nil
		node.requests.mu.Unlock()
		if reached {
			return
		}
	}
	t.Fatal("timed out")
}

func TestCloseEndsLongPollsFinishesUploadsAndTakesNoMore(t *testing.T) {
	config := mustLoad(t, "")
	node := serveConfig(t, t.Context(), config)
	polled := make(chan int, 1)
	go func() {
		status, _ := exchange(http.DefaultClient, http.MethodPost, node.url+"/v1/mailboxes/idle/pull?wait=60s", "")
		polled <- status
	}()
	conn, answers := startUpload(t, node)
	awaitInside(t, node, 2)

	closed := closeInBackground(node)
	if status := receive(t, polled); status != http.StatusOK {
		t.Errorf("the long poll ended with %d", status)
	}
	if status, _ := exchange(http.DefaultClient, http.MethodGet, node.adminURL+"/readyz", ""); status != http.StatusServiceUnavailable {
		t.Errorf("a draining node's /readyz is %d", status)
	}
	if _, err := node.Send(t.Context(), hop.Envelope{To: "acme"}, nil); hop.CodeOf(err) != hop.Unavailable {
		t.Errorf("Send while draining: %v", err)
	}
	late := httptest.NewRecorder()
	node.Handler().ServeHTTP(late, httptest.NewRequest(http.MethodPost, "http://localhost/v1/to/acme", nil))
	if late.Code != http.StatusServiceUnavailable || !strings.Contains(late.Body.String(), `"code":"Unavailable"`) {
		t.Errorf("Handler while draining: %d %s", late.Code, late.Body)
	}

	fmt.Fprint(conn, "hello")
	if response, err := http.ReadResponse(answers, nil); err != nil || response.StatusCode != http.StatusAccepted {
		t.Fatalf("the upload got %v, %v", response, err)
	}
	if err := receive(t, closed); err != nil {
		t.Fatal(err)
	}
	if got := serveConfig(t, t.Context(), config).pull(t, "acme"); len(got) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestCloseCutsOffAStalledClientAtTheDeadline(t *testing.T) {
	node := serveText(t, "drain_timeout: 50ms")
	_, answers := startUpload(t, node)
	if err := receive(t, closeInBackground(node)); err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(answers); bytes.Contains(rest, []byte("202")) {
		t.Errorf("got %s", rest)
	}
}

func TestFailedJournalStopsTheNodeWithAnError(t *testing.T) {
	var broken atomic.Bool
	disk := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return errors.New("the disk is gone")
		}
		return nil
	}))
	node := serveConfig(t, host.With(t.Context(), host.Host{Disk: disk}), mustLoad(t, ""))
	broken.Store(true)
	if _, err := node.Send(t.Context(), hop.Envelope{To: "acme"}, nil); err == nil {
		t.Error("a message was acknowledged without a sync")
	}
	receive(t, node.Done())
	if err := node.Close(); err == nil || !strings.Contains(err.Error(), "the disk is gone") {
		t.Errorf("got %v", err)
	}
}

func TestListenOpensBothListenersOrNeither(t *testing.T) {
	config := mustLoad(t, "log: {level: off}")
	config.Listen, config.Admin.Listen = testkit.Address(t), strings.TrimPrefix(serveText(t, "").url, "http://")
	node, err := Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	if _, err := node.Listen(); err == nil || !strings.HasPrefix(err.Error(), "admin.listen: address already in use") {
		t.Errorf("got %v", err)
	}
	free, err := net.Listen("tcp", config.Listen)
	if err != nil {
		t.Fatalf("the partner's port was kept: %v", err)
	}
	free.Close()
}

func TestClientCertificatesAndTokensIdentifyPartiesOverTLS(t *testing.T) {
	ours, foreign := testkit.NewAuthority(t), testkit.NewAuthority(t)
	server, pinned := ours.Issue(t, "relay"), foreign.Issue(t, "anything")
	node := serveText(t, fmt.Sprintf(`
tls: {cert: %s, key: %s, client_ca: %s}
admin: {token: operator, tls: {cert: %[1]s, key: %[2]s}}
parties:
  signed: {subject: edi.example, may_send_to: "*"}
  pinned: {certificate: %[4]s, may_send_to: "*"}
  bearer: {token: [old, new], may_send_to: "*"}
`, server.CertFile, server.KeyFile, ours.CertFile, pinned.CertFile))
	client := func(certificates ...testkit.Certificate) *http.Client {
		transport := &http.Transport{TLSClientConfig: ours.ClientConfig(certificates...), ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}

	const refused = `"code":"Unauthenticated"`
	for name, c := range map[string]struct {
		client  *http.Client
		headers []string
		want    string
	}{
		"signed":                  {client(ours.Issue(t, "edi.example")), nil, `"from":"signed"`},
		"pinned":                  {client(pinned), nil, `"from":"pinned"`},
		"token":                   {client(), []string{"Authorization", "Bearer new"}, `"from":"bearer"`},
		"nothing":                 {client(), nil, refused},
		"the operator's token":    {client(), []string{"Authorization", "Bearer operator"}, refused},
		"signed, unknown subject": {client(ours.Issue(t, "other.example")), nil, refused},
		"foreign, known subject":  {client(foreign.Issue(t, "edi.example")), nil, refused},
	} {
		for range 2 { // the second time on the same connection
			if _, got := exchange(c.client, http.MethodPost, node.url+"/v1/to/bearer", "", c.headers...); !strings.Contains(got, c.want) {
				t.Errorf("%s: %s", name, got)
			}
		}
	}
	if status, got := exchange(client(), http.MethodGet, node.adminURL+"/readyz", ""); status != http.StatusOK {
		t.Errorf("/readyz: %d %s", status, got)
	}
	if status, got := exchange(client(), http.MethodGet, node.adminURL+"/v1/admin/links", ""); status != http.StatusUnauthorized {
		t.Errorf("admin without a token: %d %s", status, got)
	}
}

func TestSendTakesIDAndGroupFromThePayloadAsTheAgreementSays(t *testing.T) {
	node := serveText(t, "defaults: {extract: {id: /event, group: /order}}")
	for _, repeat := range []bool{false, true} {
		receipt, err := node.Send(t.Context(), hop.Envelope{To: "erp"}, strings.NewReader(`{"event":"e-1","order":7}`))
		if err != nil || receipt.ID != "e-1" || receipt.Duplicate != repeat {
			t.Errorf("got %+v, %v", receipt, err)
		}
	}
	if got := node.pull(t, "erp"); len(got) != 1 || got[0].Group != "7" {
		t.Errorf("got %+v", got)
	}
}
