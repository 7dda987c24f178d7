package relay

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

// A logText is a node's log, which a test reads while the node runs.
type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logText) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}

func TestFailedAuthenticationIsCountedAndLoggedAtABoundedRateWithoutTheCredential(t *testing.T) {
	authority := testkit.NewAuthority(t)
	server, log := authority.Issue(t, "relay"), &logText{}
	config := mustLoad(t, fmt.Sprintf(`
tls: {cert: %s, key: %s, client_ca: %s}
admin: {token: token-of-the-operators}
parties: {a: {token: token-of-the-party-a, subject: a.example}}
peers: {hub: {token: token-of-the-peer-hub}}`, server.CertFile, server.KeyFile, authority.CertFile))
	config.Listen, config.Admin.Listen, config.Log.Output = "127.0.0.1:0", "127.0.0.1:0", log
	node, err := Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	addrs, err := node.Listen()
	if err != nil {
		t.Fatal(err)
	}
	partner, admin := "https://"+addrs.Partner.String(), "http://"+addrs.Admin.String()
	client := func(certificates ...testkit.Certificate) *http.Client {
		transport := &http.Transport{TLSClientConfig: authority.ClientConfig(certificates...)}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}
	plain, stranger := client(), client(authority.Issue(t, "stranger.example"))
	wrong := []string{"Authorization", "Bearer s3cret"}
	for range 30 {
		exchange(plain, http.MethodPost, partner+"/v1/to/a", "", wrong...)
		exchange(plain, http.MethodPost, strings.Replace(partner, "//", "//s3cret:s3cret@", 1)+"/v1/mailboxes/a/pull", "")
		exchange(stranger, http.MethodGet, partner+"/v1/messages", "")
		exchange(plain, http.MethodGet, partner+"/v1/messages", "")
		exchange(plain, http.MethodGet, partner+"/v1/messages", "", "Authorization", "Bearer token-of-the-party-a")
		exchange(plain, http.MethodPost, partner+"/hop/v1/negotiate", "", wrong...)
		exchange(plain, http.MethodGet, admin+"/v1/admin/summary", "", wrong...)
	}
	if _, err := node.Reconfigure(t.Context(), config); err != nil {
		t.Fatal(err)
	}

	_, page := exchange(plain, http.MethodGet, admin+"/metrics", "", "Authorization", "Bearer token-of-the-operators")
	for _, c := range []struct {
		caller, credentials string
		count               int
	}{{"party", "wrong", 90}, {"party", "missing", 30}, {"peer", "wrong", 30}, {"admin", "wrong", 30}, {"admin", "missing", 0}} {
		if want := fmt.Sprintf("relay_auth_failures_total{caller=%q,credentials=%q} %d\n", c.caller, c.credentials, c.count); !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
		lines := log.count(fmt.Sprintf(`"caller":%q,"credentials":%q,"address":"127.0.0.1"`, c.caller, c.credentials))
		if (lines == 0) != (c.count == 0) || lines > 20 {
			t.Errorf("%d lines are logged for %v", lines, c)
		}
	}
	if log.count("s3cret") > 0 {
		t.Error("the log shows a credential")
	}
}
