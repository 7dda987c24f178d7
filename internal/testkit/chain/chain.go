// Package chain runs four real nodes in a row, with a network between them that can be made to fail:
//
//	acme - edge <-HTTP- hub -Kafka- inside -HTTP-> plant - erp
//
// An arrow shows who dials, so each direction is pulled over one HTTP hop and pushed over the other.
// Each passes a faulty.Proxy and then nginx. Every connection to a broker passes a faulty.Line.
//
// What acme sends to erp or archive crosses Kafka between peers. What erp sends to acme leaves by
// a kafka route and enters by a source, where no check of ids would hide a repeat.
package chain

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit/faulty"
	"github.com/relay/relay/internal/testkit/nginx"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
)

// A Chain is running nodes, and all that lies between them.
type Chain struct {
	Edge, Hub, Inside, Plant Node
	// Outer is the hop between edge and hub, and Inner that between inside and plant.
	Outer, Inner HTTPHop
	Kafka        *kafkatest.Cluster
	// KafkaLines has the line to each broker.
	KafkaLines []*faulty.Line
	// Acme is a party of the edge, and ERP one of the plant.
	Acme, ERP *partner.Client

	dir     string
	closers []func()
}

// A Node is a node and its name.
type Node struct {
	*nodeproc.Node
	Name string
}

// An HTTPHop is what lies before the node that is dialled.
type HTTPHop struct {
	*faulty.Proxy
	Nginx *nginx.Server
}

// Launch starts a chain with the nodes' files in dir. It needs nginx, and what kafkatest needs. The caller must Close it.
func Launch(ctx context.Context, dir string, seed uint64, kafka kafkatest.Options) (*Chain, error) {
	c := &Chain{dir: dir}
	err := c.launchKafka(ctx, kafka)
	if err == nil {
		err = c.launchNodes(ctx, seed)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.Acme, c.ERP = partner.New(c.Edge.URL, partyToken), partner.New(c.Plant.URL, partyToken)
	return c, nil
}

// Nodes returns the nodes, from the edge inwards.
func (c *Chain) Nodes() []Node { return []Node{c.Edge, c.Hub, c.Inside, c.Plant} }

// Close kills every process.
func (c *Chain) Close() {
	for _, end := range slices.Backward(c.closers) {
		end()
	}
}

// Logs returns the end of each node's log.
func (c *Chain) Logs() string {
	var logs strings.Builder
	for _, n := range c.Nodes() {
		fmt.Fprintf(&logs, "the log of %s ends:\n%s\n", n.Name, n.Tail())
	}
	return logs.String()
}

func (c *Chain) launchKafka(ctx context.Context, options kafkatest.Options) (err error) {
	options.Via = func(broker string) (string, error) {
		line, err := faulty.Forward(broker)
		if err != nil {
			return "", err
		}
		c.KafkaLines = append(c.KafkaLines, line)
		c.closers = append(c.closers, func() { line.Close() })
		return line.Addr().String(), nil
	}
	if c.Kafka, err = kafkatest.Launch(ctx, options); err != nil {
		return err
	}
	c.closers = append(c.closers, c.Kafka.Close)
	return c.Kafka.CreateTopic(ctx, plainTopic, plainPartitions)
}

func (c *Chain) launchNodes(ctx context.Context, seed uint64) (err error) {
	brokers, err := json.Marshal(c.Kafka.Addrs)
	if err != nil {
		return err
	}
	if c.Edge, err = c.launchNode(ctx, "edge", edgeConfig); err != nil {
		return err
	}
	if c.Plant, err = c.launchNode(ctx, "plant", plantConfig); err != nil {
		return err
	}
	if c.Outer, err = c.launchHop(ctx, c.Edge, seed); err != nil {
		return err
	}
	if c.Inner, err = c.launchHop(ctx, c.Plant, ^seed); err != nil {
		return err
	}
	if c.Hub, err = c.launchNode(ctx, "hub", fmt.Sprintf(hubConfig, brokers, c.Outer.URL)); err != nil {
		return err
	}
	c.Inside, err = c.launchNode(ctx, "inside", fmt.Sprintf(insideConfig, brokers, c.Inner.URL))
	return err
}

func (c *Chain) launchNode(ctx context.Context, name, config string) (Node, error) {
	dir, err := c.directory(name)
	if err != nil {
		return Node{}, err
	}
	node, err := nodeproc.Launch(ctx, dir, nodeproc.Options{Config: config, Args: []string{"--node", name}})
	if err != nil {
		return Node{}, err
	}
	c.closers = append(c.closers, func() { node.Kill() })
	return Node{node, name}, nil
}

func (c *Chain) launchHop(ctx context.Context, to Node, seed uint64) (hop HTTPHop, err error) {
	dir, err := c.directory(to.Name + "-nginx")
	if err != nil {
		return hop, err
	}
	if hop.Nginx, err = nginx.Launch(ctx, dir, to.URL); err != nil {
		return hop, err
	}
	c.closers = append(c.closers, hop.Nginx.Kill)
	if hop.Proxy, err = faulty.NewProxy(hop.Nginx.URL, seed); err != nil {
		return hop, err
	}
	c.closers = append(c.closers, func() { hop.Close() })
	return hop, nil
}

func (c *Chain) directory(name string) (string, error) {
	dir := filepath.Join(c.dir, name)
	return dir, os.Mkdir(dir, 0o750)
}
