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
	"github.com/relay/relay/internal/pattern"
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
	// CreateTopics lets links create the topics that they miss, of those that the configuration spells out.
	// The default is true.
	CreateTopics *bool `yaml:"create_topics"`
	// Replication is the replication factor of created topics. The default is 3, or every broker of a
	// smaller cluster, counting those that are down.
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
	// CreateTopics lets senders create topics by naming them as recipients. Otherwise the link creates only
	// those that the configuration spells out, and a message for any other missing topic is a dead letter.
	CreateTopics bool `yaml:"create_topics"`
	// Partitions is the size of a topic that the link creates. The default is 12.
	// If several routes name one topic, the largest counts.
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
	peerTopics := p.peerTopics()
	p.kafka = &kafka.Cluster{
		Brokers:     slices.Clone(k.Brokers),
		TLS:         k.TLS.plan(at.Key("tls")),
		SASL:        k.SASL.plan(at.Key("sasl")),
		StateTopic:  cmp.Or(k.StateTopic, kafka.DefaultStateTopic),
		NeverCreate: k.CreateTopics != nil && !*k.CreateTopics,
		Replication: int16(atMost(at.Key("replication"), k.Replication, math.MaxInt16)),
		Reserved:    func(topic string) bool { return p.isClusterTopic(topic) || slices.Contains(peerTopics, topic) },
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
	_, options.PinPartitions = planPartitions(at, k.Partitions, k.PinPartitions)
	if !p.hasKafka(at) {
		return
	}
	if k.Topic != "" {
		p.checkTopic(at.Key("topic"), k.Topic)
	} else if to := string(route.To); !strings.Contains(to, "*") && (kafka.CheckTopic(to) != nil || to == p.kafka.StateTopic) {
		at.Key("topic").Fail("is missing, and the recipient's name cannot serve as one")
	}
	options.Partitions = p.partitionsOf(cmp.Or(k.Topic, string(route.To)))
	needed, madeFrom := options, []any{k, p.config.Kafka, options.Partitions}
	if k.Topic == "" && !strings.Contains(string(route.To), "*") {
		needed.Topic, options.OneRecipient = string(route.To), true
	}
	switch {
	case k.CreateTopics && k.Topic != "":
		at.Key("create_topics").Fail("has no effect beside topic: it is for a route whose recipients name their topics")
	case k.CreateTopics && p.kafka.NeverCreate:
		at.Key("create_topics").Fail("cannot be true while kafka.create_topics is false")
	case needed.Topic == "":
		spelled := p.spelledRecipients(route.To)
		options.NamedByParty = func(topic string) bool { return !slices.Contains(spelled, topic) }
		options.CreateForParties = k.CreateTopics
		route.Barred = slices.DeleteFunc(slices.Concat(p.guardedTopics(), p.topicsForCopies()), func(topic string) bool { return !options.NamedByParty(topic) })
		madeFrom = append(madeFrom, spelled, p.peerTopics())
	}
	p.kafkaNeeds.Links = append(p.kafkaNeeds.Links, needed)
	p.addTransport(engine.Kafka, options.Name, p.kafkaTransport(options), madeFrom...)
}

// guardedTopics returns the topics by whose names a sender could get round its may_send_to: those of
// sources, which pass a record on with their own name and rights, and those that routes give to other recipients.
func (p *plan) guardedTopics() (topics []string) {
	if p.config.isOpen() {
		return nil
	}
	for _, source := range p.config.Sources {
		topics = append(topics, source.Kafka.Topic)
	}
	for _, route := range p.config.Routes {
		if route.Kafka != nil && route.Kafka.Topic != "" {
			topics = append(topics, route.Kafka.Topic)
		}
	}
	return topics
}

// topicsForCopies returns those that the operator has spelled out for subscriptions. A sender who named one would
// write among the copies of a recipient that it may not send to. Patterns and the subscriptions themselves do
// not count, or a party could close any recipient to the other senders.
func (p *plan) topicsForCopies() []string {
	if p.config.isOpen() {
		return nil
	}
	topics := slices.Clone(p.config.Subscriptions.Topics)
	for _, party := range p.config.Parties {
		topics = append(topics, party.Subscriptions.Topics...)
	}
	slices.Sort(topics)
	return slices.DeleteFunc(topics, func(name string) bool { return kafka.CheckTopic(name) != nil })
}

// spelledRecipients returns those of a route's recipients whose whole names the operator has written down.
func (p *plan) spelledRecipients(to pattern.Pattern) []string {
	var names []string
	for _, party := range p.config.Parties {
		names = append(names, party.MaySendTo...)
	}
	for _, far := range p.config.Peers {
		names = append(names, far.MaySendTo...)
	}
	for _, source := range p.config.Sources {
		names = append(names, source.To.Name)
		names = append(names, source.MaySendTo...)
	}
	// No pattern or exclusion is a topic's name.
	names = slices.DeleteFunc(names, func(name string) bool { return kafka.CheckTopic(name) != nil || !to.Match(name) })
	slices.Sort(names)
	return slices.Compact(names)
}

func (p *plan) peerTopics() (topics []string) {
	for _, far := range p.config.Peers {
		if far.Kafka != nil {
			topics = append(topics, far.Kafka.Send, far.Kafka.Receive)
		}
	}
	slices.Sort(topics)
	return topics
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
