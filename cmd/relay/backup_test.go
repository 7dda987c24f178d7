package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBackupIsRestoredAndABrokenOneReplacesNothing(t *testing.T) {
	node := startServe(t)
	node.deliver(t, "Hello, Relay")
	admin, dir := "http://"+node.ready.AdminListen, t.TempDir()
	file, data := filepath.Join(dir, "node.backup"), filepath.Join(t.TempDir(), "data")
	expectRun(t, 0, "Backed up node", "backup", "--admin", admin, file)
	expectRun(t, exitUsage, "is not a file", "backup", "--admin", admin, dir)

	var piped strings.Builder
	if code := run(t.Context(), []string{"backup", "--admin", admin, "-"}, &piped, io.Discard); code != 0 {
		t.Fatalf("exit %d", code)
	}
	cutOff := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, piped.String()[:piped.Len()-1]) }))
	defer cutOff.Close()
	expectRun(t, exitFailure, "cut off", "backup", "--admin", cutOff.URL, file)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
	expectRun(t, 0, `"dead_letters":0`, "restore", writeConfig(t, piped.String()), "--verify", "--json")

	expectRun(t, exitUsage, "data", "restore", file)
	expectRun(t, exitFailure, "is not empty", "restore", file, "--data", node.ready.Data)
	expectRun(t, 0, "May be missing", "restore", file, "--data", data)
	expectRun(t, 0, "1 settled and retained", "journal", "verify", "--data", data)
	startServe(t, "--data", data).await(t, "restored from a backup")
}

func TestBackupWithADamagedPayloadKeepsTheLastOneWithout(t *testing.T) {
	node := startServe(t)
	node.deliver(t, strings.Repeat("x", 2<<20))
	file := filepath.Join(t.TempDir(), "node.backup")
	backUp := []string{"backup", "--admin", "http://" + node.ready.AdminListen, file}
	expectRun(t, 0, "Backed up node", backUp...)
	good, err := os.ReadFile(file)
	succeed(t, err)
	payloads, err := filepath.Glob(filepath.Join(node.ready.Data, "payloads", "*"))
	succeed(t, err)
	succeed(t, os.Truncate(payloads[0], 0))
	for range 2 {
		exits(t, exitTrouble, backUp...).has("node.backup.earlier")
		if kept, err := os.ReadFile(file + ".earlier"); err != nil || !bytes.Equal(kept, good) {
			t.Fatalf("the only good copy of the payload is gone: %v", err)
		}
	}
	expectRun(t, 0, "", "restore", file, "--verify")
}
