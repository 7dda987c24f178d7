package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

func TestHangUpWhileTheFileIsFirstReadBecomesAReload(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "relay.yaml")
	succeed(t, syscall.Mkfifo(path, 0o600))
	command := exec.Command(os.Args[0], "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--config", path)
	command.Env = append(os.Environ(), asCommand+"=1")
	started, err := testkit.StartProcess(command, filepath.Join(dir, "log"))
	succeed(t, err)
	t.Cleanup(started.Kill)

	// A pipe opens once it has a reader, and keeps that waiting until it is closed.
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	succeed(t, err)
	succeed(t, os.Rename(writeConfig(t, "routes: [{to: a, mailbox: {}}, {to: b, mailbox: {}}]"), path))
	started.Signal(syscall.SIGHUP)
	_, err = pipe.WriteString("routes: [{to: a, mailbox: {}}]")
	succeed(t, err)
	succeed(t, pipe.Close())
	(&process{Process: started}).await(t, `"added":["routes.b"]`)
}
