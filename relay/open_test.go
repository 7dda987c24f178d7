package relay

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// openOn opens a node on a data directory that others of the test share.
func openOn(t *testing.T, data, text string) (*Node, error) {
	t.Helper()
	config := mustLoad(t, text)
	config.Data, config.Log.Output = data, t.Output()
	node, err := Open(t.Context(), config)
	if err == nil {
		t.Cleanup(func() { _ = node.Close() })
	}
	return node, err
}

func startAndStop(t *testing.T, data, text string) error {
	t.Helper()
	node, err := openOn(t, data, text)
	if err != nil {
		return err
	}
	return node.Close()
}

func TestJournalThatHasHadPartiesOrPeersStartsWithoutThemOnlyIfItIsToldTo(t *testing.T) {
	for name, closed := range map[string]string{
		"parties": "parties: {a: {token: token-of-the-party-a}}",
		"peers":   "peers: {hub: {token: token-of-the-peer-hub}}",
	} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			for i, step := range []struct {
				text    string
				refused bool
			}{{"{}", false}, {"{}", false}, {closed, false}, {"{}", true}, {"open: true", false}, {"open: false", true}, {closed, false}} {
				err := startAndStop(t, data, step.text)
				if (err != nil) != step.refused || err != nil && !strings.Contains(err.Error(), "open: true") {
					t.Fatalf("start %d, with %s: %v", i, step.text, err)
				}
			}
		})
	}
}

func TestPartiesThatAReloadBroughtAreRememberedAndThoseOfARefusedOneAreNot(t *testing.T) {
	for text, remembered := range map[string]bool{"parties: {a: {}}": true, "parties: {a: {}}\nnode: other": false} {
		node := serveFile(t, "{}")
		node.try(text)
		if err := node.Close(); err != nil {
			t.Fatal(err)
		}
		if err := startAndStop(t, filepath.Join(filepath.Dir(node.path), "data"), "{}"); (err != nil) != remembered {
			t.Errorf("after a reload with %q: %v", text, err)
		}
	}
}

func TestOpenCannotGoWithPartiesOrPeers(t *testing.T) {
	for _, text := range []string{"open: true\nparties: {a: {}}", "open: true\npeers: {hub: {token: token-of-the-peer-hub}}"} {
		if _, got := loadText(t, text); !strings.Contains(got, "relay.yaml:1: open: cannot go with parties or peers") {
			t.Errorf("%s\ngave %q", text, got)
		}
	}
}

// rawStatus sends a request that no client library has tidied.
func rawStatus(t *testing.T, url, line, version, header string) int {
	t.Helper()
	address := strings.TrimPrefix(url, "http://")
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, fmt.Sprintf("%s %s\r\nHost: %s\r\n%s\r\n\r\n", line, version, address, header)); err != nil {
		t.Fatal(err)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestListenerWithoutCredentialsRefusesWhatCameThroughAProxy(t *testing.T) {
	signs := [][2]string{
		{"HTTP/1.0", "Connection: close"}, // all that nginx's plain proxy_pass shows
		{"HTTP/1.1", "Forwarded: for=192.0.2.1"}, {"HTTP/1.1", "Via: 1.1 proxy"}, {"HTTP/1.1", "X-Real-IP: 192.0.2.1"},
		{"HTTP/1.1", "X-Forwarded-For: 192.0.2.1"}, {"HTTP/1.1", "x-forwarded-proto: https"}, {"HTTP/1.1", "X-Forwarded-For:"},
		{"HTTP/1.1", "CF-Connecting-IP: 192.0.2.1"}, {"HTTP/1.1", "X-Envoy-Expected-Rq-Timeout-Ms: 15000"},
	}
	for text, want := range map[string][2]int{
		"{}":               {http.StatusForbidden, http.StatusForbidden},
		"parties: {a: {}}": {http.StatusUnauthorized, http.StatusForbidden},
		"open: true":       {http.StatusOK, http.StatusOK},
	} {
		t.Run(text, func(t *testing.T) {
			node := serveText(t, text)
			for _, sign := range signs {
				got := [2]int{
					rawStatus(t, node.url, "POST /v1/mailboxes/erp/pull", sign[0], sign[1]),
					rawStatus(t, node.adminURL, "GET /v1/admin/messages", sign[0], sign[1]),
				}
				if got != want {
					t.Errorf("%s: the partner and admin listeners answer %d, want %d", sign, got, want)
				}
				if status := rawStatus(t, node.adminURL, "GET /readyz", sign[0], sign[1]); status != http.StatusOK {
					t.Errorf("%s: a load balancer's probe gets %d", sign, status)
				}
			}
			if status := rawStatus(t, node.adminURL, "GET /v1/admin/messages", "HTTP/1.1", "Connection: close"); status != http.StatusOK {
				t.Errorf("a direct request gets %d", status)
			}
		})
	}
}

func TestIncludeThatPassesOverFilesIsAWarning(t *testing.T) {
	for _, c := range []struct{ include, files, want string }{
		{"parties.d/*.yml", "parties.d/acme.yaml parties.d/acme.token", `"parties.d/*.yml" matches no file, though its folder holds "acme.token"`},
		{"parties.d/*.yaml", "parties.d/acme.yaml parties.d/globex.yml", `passes over "globex.yml"`},
		{"parties.d/*.yaml", "parties.d/acme.yaml parties.d/globex.YAML", `passes over "globex.YAML"`},
		{"partys.d/*.yaml", "parties.d/acme.yaml", "its folder does not exist"},
		{"parties.d/*.yaml", "parties.d/.keep", ""},
		{"parties.d/*.yaml", "parties.d/acme.yaml parties.d/acme.token parties.d/old.yaml.bak", ""},
		{"parties.d/*.yaml, parties.d/*.yml", "parties.d/acme.yaml parties.d/acme.token", ""},
		{"party-*.yaml", "", ""},
	} {
		dir := t.TempDir()
		saveIn(t, dir, "relay.yaml", "include: ["+c.include+"]")
		for name := range strings.FieldsSeq(c.files) {
			saveIn(t, dir, name, "# nothing")
		}
		config, err := LoadConfig(filepath.Join(dir, "relay.yaml"))
		if got := strings.Join(config.Warnings(), "\n"); err != nil || !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s with %s: %v, and the warnings %q; want %q", c.include, c.files, err, got, c.want)
		}
	}
}

func saveIn(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
