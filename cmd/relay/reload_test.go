package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

// A service is the shipped unit, with this test in the place of systemd.
type service struct {
	t   *testing.T
	dir string
	pid int
}

// commands returns those of one key of the unit, each with relay.env as it is now in its environment.
func (s *service) commands(key string) (commands []*exec.Cmd) {
	unit, err := os.ReadFile("../../deploy/relay.service")
	succeed(s.t, err)
	variables, err := os.ReadFile(filepath.Join(s.dir, "relay.env"))
	succeed(s.t, err)
	local := strings.NewReplacer("/usr/local/bin/relay", os.Args[0], "/etc/relay", s.dir, "/var/lib/relay", filepath.Join(s.dir, "data"), "$MAINPID", strconv.Itoa(s.pid))
	for _, line := range regexp.MustCompile(`(?m)^`+key+`=(.*)`).FindAllStringSubmatch(string(unit), -1) {
		words := strings.Fields(local.Replace(line[1]))
		command := exec.Command(words[0], words[1:]...)
		command.Env = append(strings.Fields(string(variables)), asCommand+"=1")
		commands = append(commands, command)
	}
	return commands
}

func (s *service) reload() error {
	for _, command := range s.commands("ExecReload") {
		if said, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, said)
		}
	}
	return nil
}

func (s *service) save(name, text string) {
	succeed(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

func TestSystemctlReloadEndsReplacedTokensOrFailsWithTheCause(t *testing.T) {
	s, listen, adminListen := &service{t: t, dir: t.TempDir()}, testkit.Address(t), testkit.Address(t)
	config := fmt.Sprintf("listen: %s\nadmin: {listen: '%s', token: '${ADMIN}'}\nparties: {acme: {token: '${ACME}'}}\n", listen, adminListen)
	s.save("relay.yaml", config)
	s.save("relay.env", "ADMIN=admin-1\nACME=acme-1\n")
	start := s.commands("ExecStart")[0]
	running, err := testkit.StartProcess(start, filepath.Join(s.dir, "log"))
	succeed(t, err)
	t.Cleanup(running.Kill)
	(&process{Process: running}).await(t, `"message":"ready"`)
	s.pid = start.Process.Pid
	pull := func(code int, token string) {
		t.Helper()
		exits(t, code, "pull", "acme", t.TempDir(), "--url=http://"+listen, "--token", token)
	}

	s.save("relay.env", "ADMIN=admin-1\nACME=acme-2\n")
	succeed(t, s.reload())
	pull(exitFailure, "acme-1")
	pull(0, "acme-2")

	s.save("relay.env", "ADMIN=admin-2\nACME=acme-3\n")
	succeed(t, s.reload())
	pull(exitFailure, "acme-2")
	exits(t, exitFailure, "status", "--admin=http://"+adminListen, "--token=admin-1")
	exits(t, 0, "status", "--config", filepath.Join(s.dir, "relay.yaml"))

	// Only the running node can know that it refuses this.
	s.save("relay.yaml", config+"min_free: 1MiB\n")
	if err := s.reload(); err == nil || !strings.Contains(err.Error(), "min_free: changes only with a restart") {
		t.Errorf("a reload that the node refuses gave %v", err)
	}
}
