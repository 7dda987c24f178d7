package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/relay/relay/relay"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testNode is a real node on loopback, with the flags that lead to it.
type testNode struct{ config, partner, admin, url string }

func openNode(t *testing.T, text string) testNode {
	t.Helper()
	path := writeConfig(t, "log: {level: 'off'}\nmin_free: 1MiB\nmax_payload: 8MiB\n"+text)
	config, err := relay.LoadConfig(path, func(c *relay.Config) { c.Listen, c.Admin.Listen = "127.0.0.1:0", "127.0.0.1:0" })
	succeed(t, err)
	node, err := relay.Open(t.Context(), config)
	succeed(t, err)
	t.Cleanup(func() { _ = node.Close() })
	addrs, err := node.Listen()
	succeed(t, err)
	partner := baseURL(addrs.Partner.String(), config.TLS)
	return testNode{path, "--url=" + partner, "--admin=" + baseURL(addrs.Admin.String(), config.Admin.TLS), partner}
}

// behind returns the flag of a proxy before the partner listener, in which meddle handles each request.
// It adds no header, which an open node would refuse.
func (n testNode) behind(t *testing.T, meddle func(w http.ResponseWriter, r *http.Request, node http.Handler)) string {
	target, err := url.Parse(n.url)
	succeed(t, err)
	node := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { meddle(w, r, node) }))
	t.Cleanup(proxy.Close)
	return "--url=" + proxy.URL
}

type output struct {
	t              *testing.T
	stdout, stderr string
}

// exits runs a command line, which must end with code.
func exits(t *testing.T, code int, args ...string) output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if got := run(t.Context(), args, &stdout, &stderr); got != code {
		t.Fatalf("%q: exit %d, want %d\n%s%s", args, got, code, &stdout, &stderr)
	}
	return output{t, stdout.String(), stderr.String()}
}

// piped is exits in a process of its own, with a standard input.
func piped(t *testing.T, code int, stdin io.Reader, args ...string) output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), os.Args[0], args...)
	command.Env, command.Stdin, command.Stdout, command.Stderr = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0"), stdin, &stdout, &stderr
	if err := command.Run(); command.ProcessState.ExitCode() != code {
		t.Fatalf("%q: %v, want exit %d\n%s%s", args, err, code, &stdout, &stderr)
	}
	return output{t, stdout.String(), stderr.String()}
}

// has compares with each run of spaces as one.
func (o output) has(texts ...string) output {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(o.stdout+o.stderr), " "), text) {
			o.t.Errorf("want %q in\n%s%s", text, o.stdout, o.stderr)
		}
	}
	return o
}

func jsonLines[T any](o output) (values []T) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		var value T
		succeed(o.t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

func saved(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// emptied returns the texts of a folder's files, in the order of their names, and removes them.
func emptied(t *testing.T, dir string) (texts []string) {
	paths, _ := filepath.Glob(filepath.Join(dir, "[^.]*"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		succeed(t, err)
		succeed(t, os.Remove(path))
		texts = append(texts, string(text))
	}
	return texts
}
