package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/relay/relay/internal/testkit"
)

// With this variable set the test binary is the relay command, which saves building it again.
const asCommand = "RELAY_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func writeConfig(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "relay.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type process struct {
	*testkit.Process
	stdout string
	ready  struct {
		Listen      string `json:"listen"`
		AdminListen string `json:"admin_listen"`
		Data        string `json:"data"`
	}
}

func (p *process) await(t *testing.T, text string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	line, err := p.AwaitOutput(ctx, text)
	if err != nil {
		t.Fatal(err)
	}
	return line
}

func startServe(t *testing.T, args ...string) *process {
	t.Helper()
	dir := t.TempDir()
	command := exec.Command(os.Args[0], append([]string{"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}, args...)...)
	command.Dir, command.Env = dir, append(os.Environ(), asCommand+"=1")
	stdout, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	p := &process{}
	if p.Process, err = testkit.StartProcess(command, filepath.Join(dir, "log")); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	if err := json.Unmarshal([]byte(p.await(t, `"message":"ready"`)), &p.ready); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); !strings.Contains(p.stdout, "/readyz") && lines.Scan(); {
		p.stdout += lines.Text() + "\n"
	}
	if !filepath.IsAbs(p.ready.Data) {
		p.ready.Data = filepath.Join(dir, p.ready.Data)
	}
	return p
}

// deliver leaves one settled message in the journal.
func (p *process) deliver(t *testing.T, payload string) {
	t.Helper()
	url := "--url=http://" + p.ready.Listen
	exits(t, 0, "send", "erp", saved(t, "message.txt", payload), url)
	exits(t, 0, "pull", "erp", t.TempDir(), url)
}

func TestCommandsAndFlagsOnlyGrow(t *testing.T) {
	var offered []string
	var list func(*cobra.Command)
	list = func(command *cobra.Command) {
		offered = append(offered, command.CommandPath())
		command.LocalFlags().VisitAll(func(f *pflag.Flag) {
			offered = append(offered, fmt.Sprintf("%s --%s %s", command.CommandPath(), f.Name, f.Value.Type()))
			if f.Shorthand != "" {
				offered = append(offered, fmt.Sprintf("%s --%s is -%s", command.CommandPath(), f.Name, f.Shorthand))
			}
		})
		for _, sub := range command.Commands() {
			list(sub)
		}
	}
	list(newRoot(io.Discard, io.Discard))
	testkit.Promised(t, "testdata/commands.txt", offered)
}

func TestSecondSignalEndsADrainAtOnce(t *testing.T) {
	p := startServe(t, "--config", writeConfig(t, "drain_timeout: 1h"))
	upload, err := net.Dial("tcp", p.ready.Listen)
	if err != nil {
		t.Fatal(err)
	}
	defer upload.Close()
	fmt.Fprint(upload, "POST /v1/to/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n")
	if line, _ := bufio.NewReader(upload).ReadString('\n'); !strings.Contains(line, "100") {
		t.Fatalf("got %q", line)
	}
	p.Signal(syscall.SIGINT)
	p.await(t, "draining")
	if err := p.Stop(10 * time.Second); err == nil || !strings.Contains(err.Error(), "exit status 1") || !strings.Contains(err.Error(), "second signal") {
		t.Errorf("got %v", err)
	}
}

func TestExitCodeAndMessageTellWhatWentWrong(t *testing.T) {
	running := startServe(t)
	good, unwise, bad := writeConfig(t, "routes: [{to: a, mailbox: {}}]"), writeConfig(t, "parties: {a: {token: x}}"), writeConfig(t, "\nlisen: a")
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"check", good}, 0, "is valid: no parties (an open node), 1 route"},
		{[]string{"check", "--config", unwise}, 0, "warning: parties.a.token: is short"},
		{[]string{"check", "--strict", unwise}, exitFailure, "has warnings"},
		{[]string{"check", bad}, exitFailure, `relay.yaml:2: unknown key "lisen"; did you mean "listen"?`},
		{[]string{"check", good + ".none"}, exitFailure, "no such file"},
		{[]string{"check"}, exitUsage, "name one file"},
		{[]string{"serv"}, exitUsage, "serve"},
		{[]string{"serve", good}, exitUsage, "relay serve --config"},
		{[]string{"serve", "--port", "1"}, exitUsage, "unknown flag"},
		{[]string{"serve", "--config", ""}, exitUsage, "--config is empty"},
		{[]string{"serve", "--config", bad}, exitFailure, "lisen"},
		{[]string{"serve", "--data", t.TempDir(), "--listen", running.ready.AdminListen}, exitFailure, "listen: address already in use"},
		{[]string{"serve", "--data", running.ready.Data, "--listen", running.ready.Listen}, exitFailure, "another"},
	} {
		var output strings.Builder
		if code := run(t.Context(), c.args, &output, &output); code != c.code || !strings.Contains(output.String(), c.want) {
			t.Errorf("%q: exit %d, want %d with %q in\n%s", c.args, code, c.code, c.want, &output)
		}
	}
}

func TestHangUpReloadsTheFileAndKeepsTheFlags(t *testing.T) {
	path := writeConfig(t, "routes: [{to: a, mailbox: {}}]")
	p := startServe(t, "--config", path)
	for _, step := range [][2]string{
		{"routes: [{to: a, mailbx: {}}]", "was not reloaded"},
		{"routes: [{to: a, mailbox: {}}, {to: b, mailbox: {}}]", `"added":["routes.b"],"changed":[]`},
	} {
		if err := os.WriteFile(path, []byte(step[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		p.Signal(syscall.SIGHUP)
		p.await(t, step[1])
	}
}
