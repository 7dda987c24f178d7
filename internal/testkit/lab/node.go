package lab

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/relay"
)

const dataDir = "/data"

// A Node is a host of the lab, over all of its restarts.
type Node struct {
	*relay.Node
	// Config, Disk and Ahead, by which its wall clock is wrong, are what the next Start uses.
	Config relay.Config
	Disk   *vfs.MemFS
	Ahead  time.Duration

	lab       *Lab
	machine   *machine
	switchOff context.CancelFunc
	log       logBook
	line      line
}

// Start runs a node on an empty disk. The configuration, in YAML, needs no name and no addresses.
func (l *Lab) Start(name, config string) *Node {
	l.t.Helper()
	return l.StartOn(vfs.NewCrashableMem(), name, config)
}

// StartOn is Start on any disk.
func (l *Lab) StartOn(disk *vfs.MemFS, name, config string) *Node {
	l.t.Helper()
	n := &Node{Disk: disk, lab: l}
	path := filepath.Join(l.t.TempDir(), "relay.yaml")
	err := os.WriteFile(path, []byte("node: "+name+"\n"+config), 0o600)
	if err == nil {
		n.Config, err = relay.LoadConfig(path)
	}
	if err != nil {
		l.t.Fatal(err)
	}
	n.Config.Data, n.Config.Listen, n.Config.Log.Output = dataDir, name+":80", &n.log
	n.Config.Admin = relay.Admin{Listen: name + ":81", Tokens: []relay.Secret{relay.Secret(Token("admin"))}}
	for name, peer := range n.Config.Peers {
		if peer.URL != "" && peer.Proxy == "" {
			peer.Proxy = "none" // the environment's is not in the lab
			n.Config.Peers[name] = peer
		}
	}
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Logf("the log of %s:\n%s", name, n.log.String())
		}
		n.Stop()
	})
	n.Start()
	return n
}

// Start runs a node that is stopped.
func (n *Node) Start() {
	n.lab.t.Helper()
	if err := n.TryStart(); err != nil {
		n.lab.t.Fatal(err)
	}
}

// TryStart is Start for a node that may refuse.
func (n *Node) TryStart() error {
	n.machine = &machine{network: n.lab.network, line: &n.line}
	n.machine.power, n.switchOff = context.WithCancel(context.Background())
	ahead := n.Ahead
	now := func() time.Time { return time.Now().Add(ahead) }
	ctx := host.With(context.Background(), host.Host{Disk: n.Disk, Dial: n.machine.dial, Listen: n.machine.listen, Now: now})
	var err error
	if n.Node, err = relay.Open(ctx, n.Config); err == nil {
		_, err = n.Listen()
	}
	return err
}

// Stop drains the node. Calling it again is harmless.
func (n *Node) Stop() {
	if n.Node != nil {
		if err := n.Close(); err != nil {
			n.lab.t.Errorf("closing %s: %v", n.Config.Node, err)
		}
	}
	n.switchOff()
}

// Copy returns what a power cut would now leave of the disk.
func (n *Node) Copy() *vfs.MemFS { return n.Disk.CrashClone(vfs.CrashCloneCfg{}) }

// Kill cuts the node's power.
func (n *Node) Kill() {
	n.switchOff()
	left := n.Copy()
	n.Stop()
	n.Disk = left
}

// Restart cuts the node's power, and starts it again.
func (n *Node) Restart() {
	n.lab.t.Helper()
	n.Kill()
	n.Start()
}

// RollBack cuts the node's power, and starts it on another disk.
func (n *Node) RollBack(disk *vfs.MemFS) {
	n.lab.t.Helper()
	n.Kill()
	n.Disk = disk
	n.Start()
}

// Wipe cuts the node's power, and starts it on an empty disk.
func (n *Node) Wipe() {
	n.lab.t.Helper()
	n.RollBack(vfs.NewCrashableMem())
}

// Dials is how many connections the node has tried to open since it last started.
func (n *Node) Dials() int {
	n.machine.mu.Lock()
	defer n.machine.mu.Unlock()
	return n.machine.dials
}

// Logged returns the lines of all of the node's runs that contain text.
func (n *Node) Logged(text string) (lines []string) {
	for line := range strings.Lines(n.log.String()) {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// FilesWith returns the files of the data directory in which text can be read.
func (n *Node) FilesWith(text []byte) []string { return filesWith(n.Disk, dataDir, text) }

func filesWith(disk vfs.FS, path string, text []byte) (found []string) {
	if names, err := disk.List(path); err == nil {
		for _, name := range names {
			found = append(found, filesWith(disk, disk.PathJoin(path, name), text)...)
		}
	} else if file, err := disk.Open(path); err == nil {
		defer file.Close()
		if data, _ := io.ReadAll(file); bytes.Contains(data, text) {
			return []string{path}
		}
	}
	return found
}

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
