package relay

import (
	"cmp"
	"context"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/relay/internal/settings"
)

// Kafka says how to reach the cluster that kafka routes, peers and sources use.
type Kafka struct {
	// Brokers are hosts and ports through which the rest of the cluster is found.
	Brokers []string `yaml:"brokers"`
	// TLS, if set, secures every connection. Empty, it trusts the system's authorities.
	TLS  *ClientTLS `yaml:"tls"`
	SASL *KafkaSASL `yaml:"sasl"`
	// StateTopic is the compacted topic in which links record what Kafka holds. Nodes may share it.
	// The default is "relay-state".
	StateTopic string `yaml:"state_topic"`
	// CreateTopics lets links create the topics that they miss. The default is true.
	CreateTopics *bool `yaml:"create_topics"`
	// Replication is the replication factor of created topics. The default is 3, or every broker of a smaller cluster.
	Replication int `yaml:"replication"`
}

// KafkaSASL is the user as whom a node authenticates to Kafka.
type KafkaSASL struct {
	_ growing

	// Mechanism is "PLAIN", "SCRAM-SHA-256" or "SCRAM-SHA-512".
	Mechanism string `yaml:"mechanism"`
	Username  string `yaml:"username"`
	Password  Secret `yaml:"password"`
}

// A KafkaLink writes each message to a topic as one record, keyed by its group.
type KafkaLink struct {
	_ growing

	// Topic is where they go. The default is the topic that is named like the message's recipient.
	Topic string `yaml:"topic"`
	// Partitions is the size of a topic that the link creates. The default is 12.
	Partitions int `yaml:"partitions"`
	// PinPartitions is how many partitions the groups are spread over. The default is as many as the
	// topic had when the node first saw it. Changing it moves groups, so let readers catch up first.
	PinPartitions int `yaml:"pin_partitions"`
}

func (p *plan) planKafka(at settings.Field) {
	k := p.config.Kafka
	if k == nil {
		return
	}
	p.kafka = &kafka.Cluster{
		Brokers:     slices.Clone(k.Brokers),
		TLS:         k.TLS.plan(at.Key("tls")),
		SASL:        k.SASL.plan(at.Key("sasl")),
		StateTopic:  cmp.Or(k.StateTopic, kafka.DefaultStateTopic),
		NeverCreate: k.CreateTopics != nil && !*k.CreateTopics,
		Replication: int16(atMost(at.Key("replication"), k.Replication, math.MaxInt16)),
		Reserved:    p.isClusterTopic,
	}
	if len(k.Brokers) == 0 {
		at.Key("brokers").Fail(`is missing: give at least one, as in ["127.0.0.1:9092"]`)
	}
	exposed := false
	for i, broker := range k.Brokers {
		host, port, err := net.SplitHostPort(broker)
		if number, _ := strconv.Atoi(port); err != nil || number < 1 || number > math.MaxUint16 || host == "" || strings.ContainsAny(host, "/, @") {
			at.Key("brokers").Index(i).Bad(broker, "is not one host and port, such as 127.0.0.1:9092")
		}
		exposed = exposed || !isLoopback(host)
	}
	if exposed && k.TLS == nil && p.kafka.SASL != nil && p.kafka.SASL.Mechanism == kafka.Plain {
		at.Key("sasl").Warn("is PLAIN without tls, so the password travels in the clear")
	}
	if err := kafka.CheckTopic(p.kafka.StateTopic); err != nil {
		at.Key("state_topic").Bad(k.StateTopic, "%v", err)
	}
}

// plan returns nil if s is nil.
func (s *KafkaSASL) plan(at settings.Field) *kafka.SASL {
	if s == nil {
		return nil
	}
	choices := []string{string(kafka.Plain), string(kafka.ScramSHA256), string(kafka.ScramSHA512)}
	if s.Mechanism == "" {
		at.Key("mechanism").Fail("is missing: give one of %s", strings.Join(choices, ", "))
	}
	if s.Username == "" || s.Password == "" {
		at.Fail("needs both username and password")
	}
	mechanism := kafka.Mechanism(at.Key("mechanism").OneOf(s.Mechanism, choices...))
	return &kafka.SASL{Mechanism: mechanism, User: s.Username, Password: string(s.Password)}
}

func (k *KafkaLink) plan(p *plan, at settings.Field, route *engine.Route) {
	options := kafka.LinkOptions{Name: route.Name, Topic: k.Topic, Log: p.log}
	options.Partitions, options.PinPartitions = planPartitions(at, k.Partitions, k.PinPartitions)
	if !p.hasKafka(at) {
		return
	}
	if k.Topic != "" {
		p.checkTopic(at.Key("topic"), k.Topic)
	} else if to := string(route.To); !strings.Contains(to, "*") && (kafka.CheckTopic(to) != nil || to == p.kafka.StateTopic) {
		at.Key("topic").Fail("is missing, and the recipient's name cannot serve as one")
	}
	needed := options
	if to := string(route.To); k.Topic == "" && !strings.Contains(to, "*") {
		needed.Topic = to
	}
	p.kafkaNeeds.Links = append(p.kafkaNeeds.Links, needed)
	p.addTransport(engine.Kafka, options.Name, p.kafkaTransport(options), k, p.config.Kafka)
}

func (p *plan) kafkaTransport(options kafka.LinkOptions) *transport {
	out := kafka.NewLink(p.kafka, options)
	return &transport{
		admit:  out.Admit,
		attach: func(e *engine.Engine) error { return out.Attach(e.Stream(engine.Kafka, options.Name), e) },
		run:    func(ctx, _ context.Context, _ *engine.Engine) { out.Run(ctx) },
	}
}

func (p *plan) hasKafka(at settings.Field) bool {
	if p.kafka == nil {
		at.Fail(`needs Kafka: add kafka: {brokers: ["127.0.0.1:9092"]} at the top level`)
	}
	return p.kafka != nil
}

func (p *plan) checkTopic(at settings.Field, topic string) {
	if err := kafka.CheckTopic(topic); err != nil {
		at.Bad(topic, "%v", err)
	} else if topic == p.kafka.StateTopic {
		at.Bad(topic, "is the state topic, which holds no messages")
	} else if p.isClusterTopic(topic) {
		at.Bad(topic, "is named like one of the cluster's own topics")
	}
}
