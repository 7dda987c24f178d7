// Package kafka carries messages to and from Apache Kafka, exactly once.
//
// A Link writes a queue's messages and its mark in one transaction, so that after any doubt the mark
// says what Kafka holds. A Source stores records and their offsets in one write to the journal.
// A Peer joins the two into a hop between nodes.
package kafka

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/relay/relay/internal/host"
)

// DefaultStateTopic holds the links' marks, unless another is named.
const DefaultStateTopic = "relay-state"

const (
	dialTimeout = 10 * time.Second
	// stepTimeout bounds each exchange with the cluster, a whole transaction included.
	stepTimeout = 15 * time.Second
	// metadataMinAge is also how long the client waits to repeat a produce request. Brokers ask
	// for that in the usual course of things, and the client's 5 s would stall the link each time.
	metadataMinAge = 20 * time.Millisecond
)

// A Mechanism is a way to authenticate with SASL.
type Mechanism string

// The supported mechanisms.
const (
	Plain       Mechanism = "PLAIN"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
)

// SASL is a user's credentials.
type SASL struct {
	Mechanism      Mechanism
	User, Password string
}

// A Cluster says how to reach Kafka. A node's links and sources share one, and must not change it.
type Cluster struct {
	Brokers []string
	// TLS and SASL are off when nil.
	TLS  *tls.Config
	SASL *SASL
	// StateTopic defaults to DefaultStateTopic.
	StateTopic string
	// NeverCreate leaves missing topics to the operator.
	NeverCreate bool
	// Replication is for created topics. The default is 3, or every broker of a smaller cluster.
	Replication int16

	// Reserved, if set, reports the topics that no route may write by a recipient's name.
	Reserved func(topic string) bool

	warned sync.Map
	// brokersSeen is how many brokers a link last found.
	brokersSeen atomic.Int32
}

func (c *Cluster) stateTopic() string {
	if c.StateTopic == "" {
		return DefaultStateTopic
	}
	return c.StateTopic
}

// warnOnce logs what is wrong with the cluster, however many links and sessions find it.
func (c *Cluster) warnOnce(log zerolog.Logger, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if _, said := c.warned.LoadOrStore(text, true); !said {
		log.Warn().Msg(text)
	}
}

// connect returns a client that a broker has answered. The client stops working when ctx ends.
func (c *Cluster) connect(ctx context.Context, role ...kgo.Opt) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.SeedBrokers(c.Brokers...),
		kgo.Dialer(c.dialer(ctx)),
		kgo.ClientID("relay"),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(metadataMinAge),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return doubling(10*time.Millisecond, time.Second, failures) }),
		kgo.RetryTimeout(stepTimeout),
	}
	if c.SASL != nil {
		mechanism, err := c.SASL.mechanism()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	}
	client, err := kgo.NewClient(append(options, role...)...)
	if err != nil {
		return nil, err
	}
	// Other requests retry until their time is up, which would hide the cause for that long.
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("connecting to Kafka: %w", err)
	}
	return client, nil
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// dialer uses the network of the machine that ctx names.
func (c *Cluster) dialer(ctx context.Context) dialFunc {
	machine := host.From(ctx)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn, err := machine.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		conn = &patientConn{Conn: conn}
		if c.TLS == nil {
			return conn, nil
		}
		config := c.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		secured := tls.Client(conn, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("TLS with %s: %w", address, err)
		}
		return secured, nil
	}
}

func (s *SASL) mechanism() (sasl.Mechanism, error) {
	switch s.Mechanism {
	case Plain:
		return plain.Auth{User: s.User, Pass: s.Password}.AsMechanism(), nil
	case ScramSHA256:
		return scram.Auth{User: s.User, Pass: s.Password}.AsSha256Mechanism(), nil
	case ScramSHA512:
		return scram.Auth{User: s.User, Pass: s.Password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("SASL mechanism %q is none of %s, %s and %s", s.Mechanism, Plain, ScramSHA256, ScramSHA512)
}
