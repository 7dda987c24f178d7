// Package nodeproc runs nodes as real processes of the relay command, on loopback.
package nodeproc

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
)

const (
	startTimeout = time.Minute
	stopGrace    = time.Minute
)

// Options describes a node. The zero value is an open node with no configuration.
type Options struct {
	// Config is the text of a configuration file. Its listeners and data directory are overridden.
	Config string
	// Args are further arguments of relay serve.
	Args []string
	// Address is that of the partner listener, for nodes that must name each other; by default a free one.
	Address string
}

// A Node keeps its addresses and data from one run to the next. The methods of
// its Process act on the latest run. One goroutine at a time may control it.
type Node struct {
	*testkit.Process
	// URL and AdminURL are the roots of the two listeners, over plain HTTP.
	URL, AdminURL string
	// DataDir holds the journal. It may be copied or wiped while the node is down.
	DataDir string

	args    []string
	logPath string
}

// Start starts a node that is killed when the test ends. TestMain should defer RemoveBinary.
func Start(t testing.TB, options Options) *Node {
	t.Helper()
	n, err := Launch(t.Context(), t.TempDir(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		n.Kill()
		if t.Failed() {
			t.Logf("the log of the node at %s ends:\n%s", n.URL, n.Tail())
		}
	})
	return n
}

// Launch starts a node with its files in dir, and waits until it is ready.
func Launch(ctx context.Context, dir string, options Options) (*Node, error) {
	admin, err := testkit.ReserveAddress()
	if err != nil {
		return nil, err
	}
	if options.Address == "" {
		if options.Address, err = testkit.ReserveAddress(); err != nil {
			return nil, err
		}
	}
	n := &Node{
		URL:      "http://" + options.Address,
		AdminURL: "http://" + admin,
		DataDir:  filepath.Join(dir, "data"),
		logPath:  filepath.Join(dir, "relay.log"),
	}
	n.args = append([]string{"serve", "--data", n.DataDir, "--listen", options.Address, "--admin-listen", admin}, options.Args...)
	if options.Config != "" {
		path := filepath.Join(dir, "relay.yaml")
		if err := os.WriteFile(path, []byte(options.Config), 0o600); err != nil {
			return nil, err
		}
		n.args = append(n.args, "--config", path)
	}
	if err := n.Restart(ctx); err != nil {
		return nil, err
	}
	return n, nil
}

// Restart starts a node that is down, and waits until it is ready.
func (n *Node) Restart(ctx context.Context) error {
	path, err := Binary()
	if err != nil {
		return err
	}
	process, err := testkit.StartProcess(exec.Command(path, n.args...), n.logPath)
	if err != nil {
		return err
	}
	n.Process = process
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if _, err := process.AwaitOutput(ctx, `"message":"ready"`); err != nil {
		process.Kill()
		return err
	}
	return nil
}

// Crash kills the node with SIGKILL and restarts it. It fails if the node had died by itself.
func (n *Node) Crash(ctx context.Context) error {
	if !n.Running() {
		return fmt.Errorf("the node ended by itself; its output ends:\n%s", n.Tail())
	}
	n.Kill()
	return n.Restart(ctx)
}

// Shutdown sends SIGTERM, and fails unless the node then ends in good order.
func (n *Node) Shutdown() error { return n.Stop(stopGrace) }
