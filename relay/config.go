package relay

import (
	"io"
	"time"
)

// Config describes a node. Every field may be left out: the zero Config is an open node with a
// mailbox for each recipient. Where zero is a setting of its own, the field is a pointer and nil
// means the default. The yaml tags are the keys of the configuration file.
type Config struct {
	// Node is this node's name in trails and towards other systems. The store remembers it, so it
	// cannot change later. The default is "relay".
	Node string `yaml:"node"`
	// Data is the journal's directory, which one node uses at a time. The default is "data".
	Data string `yaml:"data,path"`
	// Listen is the partner listener's host and port. The default is 127.0.0.1:8080; port 0 takes a free one.
	Listen string `yaml:"listen"`
	// TLS, if set, makes the partner listener speak HTTPS only.
	TLS   *ServerTLS `yaml:"tls"`
	Admin Admin      `yaml:"admin"`
	// Hop, if set, takes the hop protocol off the partner listener.
	Hop *HopListener `yaml:"hop"`
	Log Log          `yaml:"log"`

	// MaxPayload is the largest payload that is accepted. The default is 2 GiB.
	MaxPayload Size `yaml:"max_payload"`
	// MinFree is the free disk space below which intake is refused. The default is 256 MiB.
	MinFree *Size `yaml:"min_free"`
	// Retention is how long settled messages are kept for replay, unless their route says. The
	// default is 24 hours. Zero also scrubs their payloads from the disk.
	Retention *time.Duration `yaml:"retention"`
	// DrainTimeout is how long Close lets requests and calls under way finish. The default is 20 seconds.
	DrainTimeout time.Duration `yaml:"drain_timeout"`

	// Defaults are the terms that parties inherit, and those of every sender that is not a party.
	Defaults Terms `yaml:"defaults"`
	// Subscriptions is what parties inherit as theirs, and what holds for every caller of an open node.
	Subscriptions Subscriptions `yaml:"subscriptions"`
	// Open says that the node is meant to ask for no credentials. Without it, a node that has no Parties
	// and no Peers refuses a journal that has had some, and requests that came through a proxy.
	Open bool `yaml:"open"`
	// Parties are the senders and recipients, by name. Without any, and without Peers, the node is open:
	// it asks for no credentials, and so listens only on loopback.
	Parties map[string]Party `yaml:"parties"`
	// Peers are the other nodes that this one exchanges messages with, by their node names.
	Peers map[string]Peer `yaml:"peers"`
	// Routes are tried in order. Without any, every recipient has a mailbox.
	Routes []Route `yaml:"routes"`
	// Kafka has the brokers of kafka routes and of Sources, which are the topics that the node reads.
	Kafka   *Kafka   `yaml:"kafka"`
	Sources []Source `yaml:"sources"`
	// Cluster, if set, makes the node one of several members. It needs Kafka.
	Cluster *Cluster `yaml:"cluster"`
	// AS4, if set, makes the node an AS4 gateway.
	AS4 *AS4 `yaml:"as4"`

	// file is set by LoadConfig.
	file *configFile
}

// Admin configures the listener for operators, which is separate so that partners never reach it.
type Admin struct {
	// Listen is its host and port. The default is 127.0.0.1:8081. Beyond loopback it needs a token.
	Listen string `yaml:"listen"`
	// Tokens are all accepted, so that one can be replaced without a gap.
	Tokens []Secret `yaml:"token"`
	// TLS, if set, makes it speak HTTPS only. It takes no ClientCA.
	TLS *ServerTLS `yaml:"tls"`
}

// Log configures the node's log, which never holds a secret or a payload.
type Log struct {
	_ growing

	// Level is "debug", "info" (the default), "warn", "error" or "off".
	Level string `yaml:"level"`
	// Format is "json" or "text". The default, "auto", is text on a terminal and JSON elsewhere.
	Format string `yaml:"format"`
	// Output is where it goes. The default is standard error.
	Output io.Writer `yaml:"-"`
}

// A Size is a number of bytes. A file may write it as 64KiB or 10MB.
type Size int64

// A Secret is a string that does not show when it is printed or marshalled.
type Secret string

const hidden = "[secret]"

// String returns a placeholder.
func (Secret) String() string { return hidden }

// GoString returns a placeholder.
func (Secret) GoString() string { return hidden }

// MarshalText returns a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

const (
	defaultNode              = "relay"
	defaultData              = "data"
	defaultListen            = "127.0.0.1:8080"
	defaultAdminListen       = "127.0.0.1:8081"
	defaultMinFree      Size = 256 << 20
	defaultDrainTimeout      = 20 * time.Second
)

// growing keeps programs from comparing a struct of settings with ==, so that a later release can give it a list or a map.
type growing [0]func()
