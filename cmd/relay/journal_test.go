package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func expectRun(t *testing.T, code int, want string, args ...string) {
	t.Helper()
	var output strings.Builder
	if got := run(t.Context(), args, &output, &output); got != code || !strings.Contains(output.String(), want) {
		t.Fatalf("%q: exit %d, want %d with %q in\n%s", args, got, code, want, &output)
	}
}

func TestDamagedJournalStopsServeAndIsSalvaged(t *testing.T) {
	node := startServe(t)
	node.deliver(t, "Hello, Relay")
	data, salvaged := node.ready.Data, filepath.Join(t.TempDir(), "salvaged")
	expectRun(t, exitFailure, "another node is using", "journal", "verify", "--data", data)
	if err := node.Stop(30 * time.Second); err != nil {
		t.Fatal(err)
	}
	expectRun(t, 0, "1 settled and retained", "journal", "verify", "--data", data)

	logs, _ := filepath.Glob(filepath.Join(data, "journal", "*.log"))
	log, err := os.ReadFile(logs[0])
	if err != nil {
		t.Fatal(err)
	}
	log[bytes.Index(log, []byte("Hello, Relay"))] ^= 1
	if err := os.WriteFile(logs[0], log, 0o600); err != nil {
		t.Fatal(err)
	}
	expectRun(t, exitFailure, "relay journal verify", "serve", "--data", data)
	expectRun(t, exitFailure, `{"kind":"unreadable"`, "journal", "verify", "--data", data, "--json")
	expectRun(t, exitUsage, "--into", "journal", "salvage", "--data", data)
	expectRun(t, exitFailure, "is not empty", "journal", "salvage", "--data", data, "--into", data)
	expectRun(t, exitFailure, "holds no journal", "journal", "verify", "--data", t.TempDir())
	expectRun(t, 0, "1 part(s) of the log", "journal", "salvage", "--data", data, "--into", salvaged)
	expectRun(t, 0, "The journal is sound", "journal", "verify", "--data", salvaged)
	startServe(t, "--data", salvaged).await(t, "the journal was salvaged")
}
