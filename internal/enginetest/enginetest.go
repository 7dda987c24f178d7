// Package enginetest opens real engines on disks in memory, for the tests of transports.
package enginetest

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/filter"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/journal"
)

// A Node is an engine with its disk, whose power can be cut.
type Node struct {
	*engine.Engine
	Journal *journal.Journal
	Disk    *vfs.MemFS

	t      testing.TB
	name   string
	config engine.Config
}

// New opens an engine for a node named "test". What config leaves zero gets its default.
func New(t testing.TB, config engine.Config) *engine.Engine {
	t.Helper()
	return Start(t, "test", config).Engine
}

// Start opens a node on an empty disk. The test's cleanup closes it.
func Start(t testing.TB, name string, config engine.Config) *Node {
	t.Helper()
	return StartOn(t, vfs.NewCrashableMem(), name, config)
}

// StartOn opens a node on a disk.
func StartOn(t testing.TB, disk *vfs.MemFS, name string, config engine.Config) *Node {
	t.Helper()
	n, err := Open(t, disk, name, config)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Open is StartOn for a node that may refuse to start.
func Open(t testing.TB, disk *vfs.MemFS, name string, config engine.Config) (*Node, error) {
	ctx := host.With(context.Background(), host.Host{Disk: disk})
	j, err := journal.Open(ctx, journal.Options{Dir: "/data", Node: name, Log: config.Log})
	if err != nil {
		return nil, err
	}
	e, err := engine.Open(ctx, j, withDefaults(config))
	if err != nil {
		_ = j.Close() // err is the one that matters
		return nil, err
	}
	n := &Node{Engine: e, Journal: j, Disk: disk, t: t, name: name, config: config}
	t.Cleanup(n.Close)
	return n, nil
}

// Close stops the node. Calling it again is harmless.
func (n *Node) Close() {
	n.Engine.Close()
	if err := n.Journal.Close(); err != nil {
		n.t.Errorf("closing the journal: %v", err)
	}
}

// Snapshot returns what a power cut would now leave of the disk.
func (n *Node) Snapshot() *vfs.MemFS { return n.Disk.CrashClone(vfs.CrashCloneCfg{}) }

// PowerCut closes the node, and returns one that has started from what was synced.
func (n *Node) PowerCut() *Node {
	n.t.Helper()
	disk := n.Snapshot()
	n.Close()
	return StartOn(n.t, disk, n.name, n.config)
}

func withDefaults(config engine.Config) engine.Config {
	config.Defaults = cmp.Or(config.Defaults, engine.DefaultTerms())
	config.MaxPayload = cmp.Or(config.MaxPayload, engine.DefaultMaxPayload)
	config.Routes, config.Parties, config.Peers = slices.Clone(config.Routes), maps.Clone(config.Parties), maps.Clone(config.Peers)
	if config.Subscribing.Compile == nil {
		config.Subscribing.Compile = filter.Compile
	}
	if config.Subscribing.Check == nil {
		config.Subscribing.Check = func(string, link.Consumer) error { return nil }
	}
	config.Subscribing.Defaults.Max = cmp.Or(config.Subscribing.Defaults.Max, math.MaxInt)
	config.Subscribing.Defaults.Quota = cmp.Or(config.Subscribing.Defaults.Quota, 1<<30)
	for i := range config.Routes {
		route := &config.Routes[i]
		route.Name = cmp.Or(route.Name, string(route.To))
		route.Retry = cmp.Or(route.Retry, engine.DefaultRetry(route.Kind))
		route.Lease = cmp.Or(route.Lease, engine.DefaultLease)
	}
	for name, party := range config.Parties {
		party.Terms = cmp.Or(party.Terms, engine.DefaultTerms())
		config.Parties[name] = party
	}
	for name, peer := range config.Peers {
		peer.Retry = cmp.Or(peer.Retry, engine.DefaultRetry(engine.PeerLink))
		config.Peers[name] = peer
	}
	return config
}
