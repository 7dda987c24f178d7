package relay

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReloadTakesATokenThatWasReplacedInRelayEnv(t *testing.T) {
	const text = "parties: {acme: {token: '${ACME_TOKEN}', may_send_to: acme}}"
	t.Setenv("ACME_TOKEN", "the-first-token-of-acme") // as systemd does at the start
	node := serveFile(t, text)
	dir := filepath.Dir(node.path)
	wantToken := func(works, gone string) {
		t.Helper()
		node.post(t, "/v1/to/acme", "", http.StatusAccepted, "Authorization", "Bearer "+works)
		node.post(t, "/v1/to/acme", "", http.StatusUnauthorized, "Authorization", "Bearer "+gone)
	}
	saveIn(t, dir, "relay.env", "ACME_TOKEN=the-second-token-of-acme\n")
	node.become(text)
	wantToken("the-second-token-of-acme", "the-first-token-of-acme")

	wantRefusal := func(cause string) {
		t.Helper()
		if status, answer := node.try(text); status != http.StatusBadRequest || !strings.Contains(answer, cause) {
			t.Errorf("want %s, got %d %s", cause, status, answer)
		}
		wantToken("the-second-token-of-acme", "the-first-token-of-acme")
	}
	saveIn(t, dir, "relay.env", "# ACME_TOKEN=the-second-token-of-acme\n")
	wantRefusal("relay.env: ACME_TOKEN: is gone")
	saveIn(t, dir, "relay.env", "ACME_TOKEN=the-third-token-of-acme\nHTTPS_PROXY=http://127.0.0.1:1\n")
	wantRefusal("relay.env: HTTPS_PROXY: changes only with a restart")
	// A folder cannot be read as a file even by root, whom a mode would not keep out.
	if err := os.Remove(filepath.Join(dir, "relay.env")); err != nil {
		t.Fatal(err)
	}
	saveIn(t, dir, "relay.env/in-a-folder", "")
	wantRefusal("relay.env: cannot be read")
	if config, err := LoadConfig(node.path); err != nil || len(config.Warnings()) != 1 {
		t.Errorf("a start, for which systemd reads the file: %v, with the warnings %q", err, config.Warnings())
	}
}

func TestRelayEnvIsReadAsSystemdReadsIt(t *testing.T) {
	for text, want := range map[string]string{
		"V=plain":                       "plain",
		"\uFEFF  V = padded \t\r\n":     "padded",
		"# V=no\n; V=no\nV=1\nV=last\n": "last",
		"export V=shell":                "shell",
		`V=a#b $c "d" 'e'`:              `a#b $c "d" 'e'`,
		`V=a\ \\b\ `:                    `a \b `,
		"V=one\\\ntwo":                  "onetwo",
		`V=' a\b "c" '`:                 ` a\b "c" `,
		`V="a\"b\\c\$d\n" `:             `a"b\c$d\n`,
		"W='x\nV=no'\nV=\"a\nb\"\n":     "a\nb",
		`V="a" 'b'c`:                    "abc",
		"W=\nV=base64==":                "base64==",
	} {
		dir := t.TempDir()
		saveIn(t, dir, "relay.yaml", "kafka: {brokers: 'k:1', tls: {}, sasl: {mechanism: plain, username: u, password: '${V}'}}")
		saveIn(t, dir, "relay.env", text)
		config, err := LoadConfig(filepath.Join(dir, "relay.yaml"))
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := string(config.Kafka.SASL.Password); got != want || len(config.Warnings()) > 0 {
			t.Errorf("%q gave %q and %q, want %q", text, got, config.Warnings(), want)
		}
	}
}

func TestLineOfRelayEnvThatSetsNothingIsNamedWithoutShowingIt(t *testing.T) {
	t.Setenv("V", "relay")
	for _, text := range []string{"W=1\nV: s3cret\n", "W=1\nV='s3cret\n"} {
		dir := t.TempDir()
		saveIn(t, dir, "relay.yaml", "node: ${V}")
		saveIn(t, dir, "relay.env", text)
		config, err := LoadConfig(filepath.Join(dir, "relay.yaml"))
		if got := strings.Join(config.Warnings(), "\n"); err != nil || !strings.Contains(got, "relay.env:2: ") || strings.Contains(got, "s3cret") {
			t.Errorf("%q: %v, with the warnings %q", text, err, got)
		}
	}
}

func TestVariableThatOnlyTheEnvironmentCanSetIsNotIgnored(t *testing.T) {
	dir := t.TempDir()
	saveIn(t, dir, "relay.yaml", "listen: 127.0.0.1:0\nadmin: {listen: 127.0.0.1:0}\nlog: {level: 'off'}")
	saveIn(t, dir, "relay.env", "NO_PROXY=erp.example\n")
	open := func() error {
		config, err := LoadConfig(filepath.Join(dir, "relay.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		node, err := Open(t.Context(), config)
		if err != nil {
			return err
		}
		return node.Close()
	}
	if err := open(); err == nil || !strings.Contains(err.Error(), "NO_PROXY: has no effect") {
		t.Errorf("without the variable: %v", err)
	}
	t.Setenv("NO_PROXY", "erp.example")
	if err := open(); err != nil {
		t.Errorf("with the variable: %v", err)
	}
}
