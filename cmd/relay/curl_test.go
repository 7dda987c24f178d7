//go:build real

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
)

// paste runs the printed curl lines in one shell, as a user would.
func (p *process) paste(t *testing.T, environment ...string) []string {
	t.Helper()
	script := ""
	for line := range strings.Lines(p.stdout) {
		if strings.HasPrefix(line, "  ") && strings.Contains(line, "curl") {
			script += line
		}
	}
	return runCurl(t, script, environment...)
}

func runCurl(t *testing.T, script string, environment ...string) []string {
	t.Helper()
	testkit.Need(t, "curl", "curl")
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
	shell.Env = append([]string{"PATH=" + os.Getenv("PATH")}, environment...)
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, script, output)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	for i := range want {
		if len(got) != len(want) || !strings.Contains(got[i], want[i]) {
			t.Fatalf("want %q in\n%s", want, strings.Join(got, "\n"))
		}
	}
}

func TestPrintedLinesWorkAndSIGTERMKeepsWhatWasDone(t *testing.T) {
	first := startServe(t)
	expectLines(t, first.paste(t), `"duplicate":false`, `"body_base64":"SGVsbG8sIFJlbGF5"`, `"delivered":1`, `"state":"delivered"`, `"ready"`)
	if err := first.Stop(30 * time.Second); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(first.Tail()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log is not JSON: %s", line)
		}
	}
	if got := startServe(t, "--data", first.ready.Data).paste(t); !strings.Contains(got[0], `"duplicate":true`) {
		t.Errorf("after a restart: %s", got[0])
	}
}

func TestCurlLinesOfTheREADMEWork(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	succeed(t, err)
	_, lines, _ := strings.Cut(string(readme), "```sh\ncurl")
	lines, _, _ = strings.Cut("curl"+lines, "```")
	output := runCurl(t, strings.ReplaceAll(lines, "127.0.0.1:8080", startServe(t).ready.Listen))
	expectLines(t, output, `"duplicate":false`, `"body_base64":"SGVsbG8sIFJlbGF5"`, `"delivered":1`, `"state":"delivered"`)
}

func TestFlagsOverrideTheFileAndNoTokenIsPrinted(t *testing.T) {
	const token = "a-token-of-some-length"
	path := writeConfig(t, "listen: nonsense\nparties: {acme: {token: "+token+"}}")
	p := startServe(t, "--config", path)
	expectLines(t, p.paste(t, "TOKEN="+token), `"messages":[]`, `"ready"`)
	if strings.Contains(p.stdout+p.Tail(), token) || p.ready.Data != filepath.Join(filepath.Dir(path), "data") {
		t.Errorf("data in %s; printed\n%s%s", p.ready.Data, p.stdout, p.Tail())
	}
}

func TestKafkaFlagRoutesToKafkaAndIntakeDoesNotWaitForIt(t *testing.T) {
	p := startServe(t, "--kafka", testkit.Address(t))
	expectLines(t, p.paste(t), `"state":"stored"`, `"state":"stored"`, `"ready"`)
	p.await(t, "kafka")
	if err := p.Stop(30 * time.Second); err != nil {
		t.Fatal(err)
	}
}
