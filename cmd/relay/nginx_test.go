//go:build real

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nginx"
)

func behindNginx(t *testing.T, address string) string {
	t.Helper()
	testkit.Need(t, "nginx", "nginx-light")
	proxy, err := nginx.Launch(t.Context(), t.TempDir(), "http://"+address)
	succeed(t, err)
	t.Cleanup(proxy.Kill)
	return proxy.URL
}

func TestNodeWithoutCredentialsAnswersThroughNginxOnlyIfItIsToldTo(t *testing.T) {
	for text, code := range map[string]int{"{}": exitFailure, "open: true": 0} {
		p := startServe(t, "--config", writeConfig(t, text))
		exits(t, 0, "send", "erp", saved(t, "order.txt", "two pallets"), "--url=http://"+p.ready.Listen)
		pulled := exits(t, code, "pull", "erp", t.TempDir(), "--url="+behindNginx(t, p.ready.Listen))
		status := exits(t, code, "status", "--admin="+behindNginx(t, p.ready.AdminListen))
		if code != 0 {
			pulled.has("came through a proxy")
			status.has("came through a proxy")
		}
	}
}

func TestMistypedIncludeOpensNoNodeBehindNginx(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(dir, configName)
	exits(t, 0, "init", dir)
	exits(t, 0, "party", "add", "acme", "--may-send-to=erp", "-c", config)
	exits(t, 0, "party", "add", "erp", "-c", config)
	p := startServe(t, "--config", config)
	exits(t, 0, "send", "erp", saved(t, "order.txt", "two pallets"), "--url="+behindNginx(t, p.ready.Listen), "--token-file", filepath.Join(dir, partiesName, "acme.token"))
	p.Kill()

	text, err := os.ReadFile(config)
	succeed(t, err)
	succeed(t, os.WriteFile(config, []byte(strings.Replace(string(text), "*.yaml", "*.yml", 1)), 0o600))
	exits(t, exitFailure, "check", "--strict", config).has("matches no file")
	exits(t, exitFailure, "serve", "--config", config, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0").has("has had parties or peers")
}
