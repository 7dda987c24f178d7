package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/relay/relay/relay"
)

type serveFlags struct {
	config, node, data, listen, adminListen, logLevel, logFormat string
	brokers                                                      []string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a node",
		Long: `Serve runs a node until it is stopped. Without a configuration it listens on loopback,
asks for no credentials, and keeps a mailbox for every recipient. Flags override the file.

SIGHUP reloads the file, whole or not at all.
SIGTERM or Ctrl-C drains the node and exits with 0. A second one ends it at once with 1,
which loses nothing that was acknowledged.`,
		Example: `  relay serve
  relay serve --kafka 127.0.0.1:9092
  relay serve --config relay.yaml --data /var/lib/relay`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("serve takes no arguments; for a configuration file, write: relay serve --config %s", args[0])
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			// This comes first, since a SIGHUP that nobody hears ends the process.
			hangUps := make(chan os.Signal, 1)
			signal.Notify(hangUps, syscall.SIGHUP)
			defer signal.Stop(hangUps)
			config, err := f.load()
			if err != nil {
				return err
			}
			return serve(command, config, hangUps)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.config, "config", "c", "", "read the configuration from this YAML or JSON `FILE`")
	flags.StringVar(&f.data, "data", "", "keep the journal in `DIR` (default \"data\", beside the file if there is one)")
	flags.StringVar(&f.listen, "listen", "", "listen for partners on `HOST:PORT` (default 127.0.0.1:8080)")
	flags.StringVar(&f.adminListen, "admin-listen", "", "listen for operators on `HOST:PORT` (default 127.0.0.1:8081)")
	flags.StringSliceVar(&f.brokers, "kafka", nil, "use these `BROKERS`; without routes, each recipient's messages go to the topic of that name")
	flags.StringVar(&f.node, "node", "", "call this node `NAME` (default \"relay\")")
	flags.StringVar(&f.logLevel, "log-level", "", "log from `LEVEL` up: debug, info, warn, error or off (default info)")
	flags.StringVar(&f.logFormat, "log-format", "", "log in `FORMAT`: json or text (default text on a terminal, else json)")
	return command
}

func (f *serveFlags) load() (config relay.Config, err error) {
	if f.config == "" {
		f.override(&config)
		return config, nil
	}
	config, err = relay.LoadConfig(f.config, f.override)
	if err == nil && len(f.brokers) > 0 && !usesKafka(config) {
		return config, usagef("--kafka has no effect, since %s has routes and nothing in it uses Kafka; add a route such as {to: orders, kafka: {}}", f.config)
	}
	return config, err
}

func usesKafka(c relay.Config) bool {
	uses := len(c.Sources) > 0 || c.Cluster != nil || len(c.Subscriptions.Topics) > 0
	for _, route := range c.Routes {
		uses = uses || route.Kafka != nil
	}
	for _, peer := range c.Peers {
		uses = uses || peer.Kafka != nil
	}
	for _, party := range c.Parties {
		uses = uses || len(party.Subscriptions.Topics) > 0
	}
	return uses
}

func (f *serveFlags) override(c *relay.Config) {
	c.Node = cmp.Or(f.node, c.Node)
	c.Data = cmp.Or(f.data, c.Data)
	c.Listen = cmp.Or(f.listen, c.Listen)
	c.Admin.Listen = cmp.Or(f.adminListen, c.Admin.Listen)
	c.Log.Level = cmp.Or(f.logLevel, c.Log.Level)
	c.Log.Format = cmp.Or(f.logFormat, c.Log.Format)
	if len(f.brokers) > 0 {
		c.Kafka = cmp.Or(c.Kafka, &relay.Kafka{})
		c.Kafka.Brokers = f.brokers
		// With sources, the file means Kafka as a way in, and its recipients keep their mailboxes.
		if len(c.Routes) == 0 && len(c.Sources) == 0 {
			c.Routes = []relay.Route{{To: "*", Kafka: &relay.KafkaLink{}}}
		}
	}
}

func serve(command *cobra.Command, config relay.Config, hangUps <-chan os.Signal) error {
	journals := int64(1)
	if config.Cluster != nil {
		journals++
	}
	go limitMemory(command.Context(), journals)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(signals)

	// The node runs on its own goroutine, so that a second signal is heard even while it opens.
	stop, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- runNode(command, config, hangUps, stop) }()
	select {
	case err := <-ended:
		return err
	case <-signals:
		close(stop)
	}
	select {
	case err := <-ended:
		return err
	case <-signals:
		return errors.New("stopped at once by a second signal; calls that were under way will be made again")
	}
}

func runNode(command *cobra.Command, config relay.Config, hangUps <-chan os.Signal, stop <-chan struct{}) error {
	config.Log.Output = command.ErrOrStderr()
	node, err := relay.Open(command.Context(), config)
	if err != nil {
		return err
	}
	addrs, err := node.Listen()
	if err != nil {
		return errors.Join(err, node.Close())
	}
	fmt.Fprint(command.OutOrStdout(), welcome(config, addrs))
	go func() {
		for {
			select {
			case <-hangUps:
				_, _ = node.Reload(command.Context()) // the node logs what came of it
			case <-node.Done():
				return
			}
		}
	}()
	select {
	case <-stop:
	case <-node.Done():
	}
	return node.Close()
}
