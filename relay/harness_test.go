package relay

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
)

const patience = 20 * time.Second

// A served node listens on free ports until its test ends.
type served struct {
	*Node
	url, adminURL string
}

func serveConfig(t *testing.T, ctx context.Context, config Config) served {
	t.Helper()
	config.Listen, config.Admin.Listen, config.Log.Output = "127.0.0.1:0", "127.0.0.1:0", t.Output()
	node, err := Open(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	addrs, err := node.Listen()
	if err != nil {
		t.Fatal(err)
	}
	base := func(tls *ServerTLS) string {
		if tls != nil {
			return "https://"
		}
		return "http://"
	}
	return served{node, base(config.TLS) + addrs.Partner.String(), base(config.Admin.TLS) + addrs.Admin.String()}
}

func serveText(t *testing.T, text string) served {
	return serveConfig(t, t.Context(), mustLoad(t, text))
}

// exchange takes headers as pairs of name and value. A request that fails has the status 0, and its error as the body.
func exchange(client *http.Client, method, url, body string, headers ...string) (status int, answer string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

func (s served) post(t *testing.T, path, body string, want int, headers ...string) string {
	t.Helper()
	status, answer := exchange(http.DefaultClient, http.MethodPost, s.url+path, body, headers...)
	if status != want {
		t.Fatalf("POST %s: %d %s", path, status, answer)
	}
	return answer
}

type pulledMessage struct {
	hop.Envelope
	Body    []byte `json:"body_base64"`
	BodyURL string `json:"body_url"`
}

func (s served) pull(t *testing.T, mailbox string) []pulledMessage {
	t.Helper()
	var lease struct{ Messages []pulledMessage }
	if err := json.Unmarshal([]byte(s.post(t, "/v1/mailboxes/"+mailbox+"/pull", "", http.StatusOK)), &lease); err != nil {
		t.Fatal(err)
	}
	return lease.Messages
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

func get[T any](t *testing.T, url string) (value T) {
	t.Helper()
	status, answer := exchange(http.DefaultClient, http.MethodGet, url, "")
	if err := json.Unmarshal([]byte(answer), &value); status != http.StatusOK || err != nil {
		t.Fatalf("GET %s: %d %s", url, status, answer)
	}
	return value
}

// listed returns the first page of an operator's list.
func listed[T any](t *testing.T, s served, path string) []T {
	t.Helper()
	return get[struct{ Items []T }](t, s.adminURL+"/v1/admin"+path).Items
}

func (s served) operate(t *testing.T, path string) {
	t.Helper()
	if status, answer := exchange(http.DefaultClient, http.MethodPost, s.adminURL+"/v1/admin"+path, ""); status != http.StatusNoContent {
		t.Fatalf("POST %s: %d %s", path, status, answer)
	}
}

func await(t *testing.T, what string, reached func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 6*patience)
	defer cancel()
	if testkit.Await(ctx, reached) != nil {
		t.Fatalf("timed out waiting for %s", what)
	}
}
