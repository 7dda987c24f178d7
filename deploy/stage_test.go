//go:build real

package deploy

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

// patience bounds a test that has stopped making progress. It is no measure of speed.
const patience = 4 * time.Minute

func TestMain(m *testing.M) {
	defer nodeproc.RemoveBinary()
	m.Run()
}

// A stage runs what was written for containers as plain processes. It changes their addresses and paths, and nothing else.
type stage struct {
	t   *testing.T
	ctx context.Context
	// addresses has an address on loopback for each host and port that a container may dial.
	addresses map[string]string
}

func newStage(t *testing.T) *stage {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return &stage{t, ctx, map[string]string{}}
}

// address returns what stands in for a container's port.
func (s *stage) address(host, port string) string {
	name := net.JoinHostPort(host, port)
	if s.addresses[name] == "" {
		s.addresses[name] = testkit.Address(s.t)
	}
	return s.addresses[name]
}

type container struct {
	*stage
	name, root string
	mounts     []string
}

func (s *stage) container(name string) *container {
	return &container{stage: s, name: name, root: s.t.TempDir()}
}

var (
	hostAndPort  = regexp.MustCompile(`([a-z0-9][a-z0-9.-]*):(\d{2,5})\b`)
	urlHost      = regexp.MustCompile(`://([\w.-]+)`)
	absolutePath = regexp.MustCompile(`(?:^|\s|file:)(/[\w./-]+)`)
)

// localize fails on an address that is not on the stage, and on a path that is not mounted.
func (c *container) localize(text string) string {
	c.t.Helper()
	text = hostAndPort.ReplaceAllStringFunc(text, func(address string) string {
		if host, port, _ := net.SplitHostPort(address); host == "0.0.0.0" || host == "127.0.0.1" || host == "localhost" {
			return c.address(c.name, port)
		} else if c.addresses[address] == "" {
			c.t.Fatalf("%s dials %s, where nothing listens", c.name, address)
		}
		return c.addresses[address]
	})
	for _, match := range urlHost.FindAllStringSubmatch(text, -1) {
		if match[1] != "127.0.0.1" {
			c.t.Fatalf("%s dials %s without a port", c.name, match[1])
		}
	}
	return absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		before, path, _ := strings.Cut(match, "/")
		for _, mount := range c.mounts {
			if strings.HasPrefix("/"+path+"/", mount+"/") {
				return before + filepath.Join(c.root, path)
			}
		}
		c.t.Fatalf("%s uses /%s, which is not mounted", c.name, path)
		return ""
	})
}

func (c *container) write(path, text string) {
	path = filepath.Join(c.root, path)
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(c.t, os.WriteFile(path, []byte(text), 0o600))
}

// run starts a program with no variables but env, and waits until it has printed ready.
func (c *container) run(program string, args, env []string, ready string) *testkit.Process {
	c.t.Helper()
	cmd := exec.Command(program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, c.localize(arg))
	}
	// Nothing can be written there, as in a container whose root is read-only.
	cmd.Env = append([]string{"TMPDIR=" + filepath.Join(c.root, "missing")}, env...)
	process, err := testkit.StartProcess(cmd, filepath.Join(c.root, "log"))
	must(c.t, err)
	c.t.Cleanup(func() {
		if process.Kill(); c.t.Failed() {
			c.t.Logf("the log of %s ends:\n%s", c.name, process.Tail())
		}
	})
	_, err = process.AwaitOutput(c.ctx, ready)
	must(c.t, err)
	return process
}

func (c *container) runNode(args, env []string) {
	c.t.Helper()
	relay, err := nodeproc.Binary()
	must(c.t, err)
	c.run(relay, args, env, `"message":"ready"`)
}

func order(id string) workload.Message {
	return workload.Message{ID: id, Group: "customer-7", Payload: []byte("the payload of " + id)}
}

// collect waits for one message in a mailbox, and acknowledges it.
func (s *stage) collect(reader *partner.Client, name string, want workload.Message) {
	s.t.Helper()
	mailbox := partner.Mailbox{Client: reader, Name: name, Max: 10, Lease: patience}
	for {
		lease, got, err := mailbox.Pull(s.ctx, 10*time.Second)
		if must(s.t, err); len(got) == 0 {
			continue
		}
		if len(got) != 1 || got[0].Group != want.Group || !bytes.Equal(got[0].Payload, want.Payload) {
			s.t.Fatalf("%s got %+v, want %+v", name, got, want)
		}
		_, err = mailbox.Ack(s.ctx, lease)
		must(s.t, err)
		return
	}
}

// pass sends a message to a mailbox, and waits until its sender is told that it was delivered.
func (s *stage) pass(sender, reader *partner.Client, to, id string) {
	s.t.Helper()
	_, err := sender.Send(s.ctx, to, order(id))
	must(s.t, err)
	s.collect(reader, to, order(id))
	must(s.t, sender.AwaitDelivered(s.ctx, id))
}

// inRoot returns a command that runs in the repository's root.
func inRoot(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = ".."
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return out
}
