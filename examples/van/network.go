package main

import (
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/relay/relay/internal/testkit/nodeproc"
)

//go:embed *.yaml
var configs embed.FS

// A network is the three relays, with their files in a temporary directory.
type network struct {
	dir       string
	acmeToken string
	nodes     map[string]*nodeproc.Node
}

// The edge comes first, since the hub must know its address.
var nodeNames = []string{"edge", "hub", "inside"}

func startNetwork(ctx context.Context, kafka *cluster, erpURL string) (*network, error) {
	dir, err := os.MkdirTemp("", "van-")
	if err != nil {
		return nil, err
	}
	n := &network{dir: dir, acmeToken: rand.Text(), nodes: map[string]*nodeproc.Node{}}
	var brokers []string
	for _, broker := range kafka.brokers {
		brokers = append(brokers, strconv.Quote(broker))
	}
	variables := map[string]string{
		"ACME_TOKEN": n.acmeToken, "LINK_TOKEN": rand.Text(), "ERP_URL": erpURL, "BROKERS": strings.Join(brokers, ", "),
		"INWARD_TOPIC": kafka.inward, "OUTWARD_TOPIC": kafka.outward, "STATE_TOPIC": kafka.state,
	}
	for _, name := range nodeNames {
		if err := n.start(ctx, name, variables); err != nil {
			n.stop()
			return nil, fmt.Errorf("starting %s: %w", name, err)
		}
		variables[strings.ToUpper(name)+"_URL"] = n.nodes[name].URL
	}
	return n, nil
}

func (n *network) start(ctx context.Context, name string, variables map[string]string) error {
	text, err := configs.ReadFile(name + ".yaml")
	if err != nil {
		return err
	}
	dir := filepath.Join(n.dir, name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	config := os.Expand(string(text), func(variable string) string { return variables[variable] })
	node, err := nodeproc.Launch(ctx, dir, nodeproc.Options{Config: config})
	if err == nil {
		n.nodes[name] = node
	}
	return err
}

func (n *network) stop() {
	for _, node := range n.nodes {
		node.Kill()
	}
	_ = os.RemoveAll(n.dir) // It is temporary.
}

func (n *network) logs() (text string) {
	for _, name := range nodeNames {
		text += fmt.Sprintf("\n\nThe log of %s ends:\n%s", name, n.nodes[name].Tail())
	}
	return text
}
