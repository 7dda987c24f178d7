// Package kafkatest runs real Apache Kafka brokers on loopback, from the jars
// that Maven resolves. It needs Java 17 or later and Maven, and no Docker.
//
// A test calls Shared for a broker that it leaves alone, and Start for brokers
// that it configures, stops or kills. A program calls Launch.
package kafkatest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/relay/relay/internal/testkit"
)

const (
	startTimeout = 3 * time.Minute
	stopGrace    = 30 * time.Second
)

// Options describes a cluster. The zero value is one plaintext broker.
type Options struct {
	// Brokers is how many to start, 1 by default. With three, topics have three
	// replicas, of which two must be in sync.
	Brokers int
	// Properties adds to each broker's settings, or replaces some.
	Properties map[string]string
	// Secure makes clients use TLS and SASL (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512),
	// and denies all but SuperUser whatever no ACL allows.
	Secure bool
	// Users maps the names of a secure cluster's other users to their passwords.
	Users map[string]string
	// Address is where the first broker listens; by default a free port.
	Address string
	// Via, if set, is given each broker's address, and returns that of a proxy through which clients are to reach it.
	Via func(broker string) (string, error)
	// FullSpeed tunes the JVM for a long run instead of a quick start.
	FullSpeed bool
}

// A Cluster is a set of brokers. The methods that control them take indexes
// from 0, which are also the node ids; with no index they act on all.
type Cluster struct {
	// Addrs has the address of each broker.
	Addrs []string
	// Authority signed the certificates of a secure cluster, and is nil otherwise.
	Authority *testkit.Authority

	options     Options
	dir         string
	classpath   string
	archiveFlag string
	brokers     []*broker
}

type broker struct {
	id                           int
	dir                          string
	client, internal, controller string
	process                      *testkit.Process
}

func (b *broker) propertiesFile() string { return filepath.Join(b.dir, "server.properties") }

// Launch starts a cluster and waits until it serves. The caller must Close it.
func Launch(ctx context.Context, options Options) (*Cluster, error) {
	classpath, err := Classpath(ctx)
	if err != nil {
		return nil, err
	}
	return launch(ctx, options, classpath, "-XX:SharedArchiveFile="+classArchive(ctx, classpath))
}

func launch(ctx context.Context, options Options, classpath, archiveFlag string) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "relay-kafka-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options, dir: dir, classpath: classpath, archiveFlag: archiveFlag}
	if err = c.create(ctx); err == nil {
		err = c.Restart(ctx)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	return c, nil
}

func (c *Cluster) create(ctx context.Context) (err error) {
	for id := range max(1, c.options.Brokers) {
		b := &broker{id: id, dir: filepath.Join(c.dir, strconv.Itoa(id))}
		for _, address := range []*string{&b.client, &b.internal, &b.controller} {
			if *address, err = testkit.ReserveAddress(); err != nil {
				return err
			}
		}
		if id == 0 && c.options.Address != "" {
			b.client = c.options.Address
		}
		c.brokers = append(c.brokers, b)
		advertised := b.client
		if c.options.Via != nil {
			if advertised, err = c.options.Via(b.client); err != nil {
				return err
			}
		}
		c.Addrs = append(c.Addrs, advertised)
	}
	if c.options.Secure {
		if c.Authority, err = testkit.CreateAuthority(c.dir); err != nil {
			return err
		}
	}
	clusterID := rand.Text()[:21] + "A" // 16 bytes in base64
	return c.each(nil, func(b *broker) error {
		if err := c.writeProperties(b); err != nil {
			return err
		}
		args := append([]string{"format", "-t", clusterID, "-c", b.propertiesFile()}, c.scramArguments()...)
		return testkit.Run(c.java(ctx, "kafka.tools.StorageTool", args...))
	})
}

func (c *Cluster) java(ctx context.Context, class string, args ...string) *exec.Cmd {
	flags := []string{
		"-Xmx512m", "-XX:-UsePerfData", "-cp", c.classpath, c.archiveFlag,
		"-Djava.io.tmpdir=" + c.dir,
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
	}
	if !c.options.FullSpeed {
		flags = append(flags, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
	}
	return exec.CommandContext(ctx, "java", append(append(flags, class), args...)...)
}

// Restart starts those of the brokers that are down, on their old data and
// addresses, and waits until they serve. That takes a majority of the cluster.
func (c *Cluster) Restart(ctx context.Context, brokers ...int) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return c.each(brokers, func(b *broker) error {
		if b.process != nil && b.process.Running() {
			return nil
		}
		cmd := c.java(context.WithoutCancel(ctx), "kafka.Kafka", b.propertiesFile())
		process, err := testkit.StartProcess(cmd, filepath.Join(b.dir, "broker.log"))
		if err != nil {
			return err
		}
		b.process = process
		_, err = process.AwaitOutput(ctx, "Kafka Server started")
		return err
	})
}

// Stop shuts brokers down in good order, and returns when they are gone.
func (c *Cluster) Stop(brokers ...int) {
	// A JVM reports even an orderly end after SIGTERM as a failure.
	c.signal(brokers, func(p *testkit.Process) { _ = p.Stop(stopGrace) })
}

// Kill ends brokers with SIGKILL, and returns when they are gone.
func (c *Cluster) Kill(brokers ...int) { c.signal(brokers, (*testkit.Process).Kill) }

// Process returns the latest run of a broker.
func (c *Cluster) Process(broker int) *testkit.Process { return c.brokers[broker].process }

// Pause freezes brokers with SIGSTOP: connections stay open, and nothing answers.
func (c *Cluster) Pause(brokers ...int) { c.signal(brokers, (*testkit.Process).Pause) }

// Resume wakes paused brokers.
func (c *Cluster) Resume(brokers ...int) { c.signal(brokers, (*testkit.Process).Resume) }

// Keep kills the brokers, and moves their logs and data to a new directory.
func (c *Cluster) Keep(dir string) error {
	c.Kill()
	return os.Rename(c.dir, dir)
}

// Close kills the brokers and deletes their data.
func (c *Cluster) Close() {
	c.Kill()
	os.RemoveAll(c.dir)
}

func (c *Cluster) signal(brokers []int, send func(*testkit.Process)) {
	_ = c.each(brokers, func(b *broker) error {
		if b.process != nil {
			send(b.process)
		}
		return nil
	})
}

// each acts on the chosen brokers at once, since they wait for one another.
func (c *Cluster) each(indexes []int, act func(*broker) error) error {
	if c.dir == "" {
		panic("kafkatest: only the brokers of Start and Launch can be controlled")
	}
	chosen := c.brokers
	if len(indexes) > 0 {
		chosen = nil
		for _, i := range indexes {
			chosen = append(chosen, c.brokers[i])
		}
	}
	errs := make([]error, len(chosen))
	var all sync.WaitGroup
	for i, b := range chosen {
		all.Go(func() { errs[i] = act(b) })
	}
	all.Wait()
	return errors.Join(errs...)
}
