package relay

import (
	"cmp"
	"context"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/relay/internal/settings"
)

// A KafkaPeer is the two topics between this node and a peer, which nothing else may write to.
type KafkaPeer struct {
	_ growing

	// Send is the topic that this node writes, and that the peer has as its Receive.
	Send string `yaml:"send"`
	// Receive is the topic that the peer writes.
	Receive string `yaml:"receive"`
	// Partitions and PinPartitions are for Send, and are as in KafkaLink.
	Partitions    int `yaml:"partitions"`
	PinPartitions int `yaml:"pin_partitions"`
}

func (p *plan) planKafkaPeer(at settings.Field, name string, far Peer) {
	if far.URL != "" || far.TLS != nil || far.Proxy != "" || len(far.Tokens)+len(far.Certificates)+len(far.Subjects) > 0 {
		at.Fail("is reached through kafka, so it takes no url, tls, proxy, token, certificate or subject; the topics' ACLs say who it is")
	}
	if !reflect.DeepEqual(far.Limits, PeerLimits{Message: far.Limits.Message}) {
		at.Key("limits").Fail("takes only message for a peer that is reached through kafka")
	}
	limits := p.planPeerLimits(at.Key("limits"), far.Limits)
	at = at.Key("kafka")
	options := kafka.PeerOptions{Name: name, Send: far.Kafka.Send, Receive: far.Kafka.Receive, MaxPayload: limits.Message, Log: p.log}
	options.Partitions, options.PinPartitions = planPartitions(at, far.Kafka.Partitions, far.Kafka.PinPartitions)
	if !p.hasKafka(at) {
		return
	}
	p.checkPeerTopic(at.Key("send"), name, options.Send)
	p.checkPeerTopic(at.Key("receive"), name, options.Receive)
	if options.Send != "" && options.Send == options.Receive {
		at.Key("receive").Bad(options.Receive, "is also send; each direction needs a topic of its own")
	}
	p.kafkaNeeds.Peers = append(p.kafkaNeeds.Peers, options)
	var link *kafka.Peer
	p.addTransport(engine.PeerLink, name, &transport{
		attach: func(e *engine.Engine) (err error) {
			link, err = kafka.NewPeer(p.kafka, options, e.Stream(engine.PeerLink, name), e)
			return err
		},
		run: func(ctx, _ context.Context, _ *engine.Engine) { link.Run(ctx) },
	}, far.Kafka, limits, p.config.Kafka)
}

func (p *plan) checkPeerTopic(at settings.Field, peer, topic string) {
	if topic == "" {
		at.Fail("is missing: give a topic for each direction")
		return
	}
	p.checkTopic(at, topic)
	for _, name := range slices.Sorted(maps.Keys(p.config.Peers)) {
		if other := p.config.Peers[name].Kafka; name < peer && other != nil && (other.Send == topic || other.Receive == topic) {
			at.Bad(topic, "is already a topic of peer %q", name)
		}
	}
	for _, route := range p.config.Routes {
		if route.Kafka != nil && cmp.Or(route.Kafka.Topic, route.To) == topic {
			at.Bad(topic, "is also the topic of a route, whose records a peer cannot read")
		}
	}
	if slices.ContainsFunc(p.config.Sources, func(s Source) bool { return s.Kafka.Topic == topic }) {
		at.Bad(topic, "is also the topic of a source, which would take every sender's messages for its own")
	}
}

func planPartitions(at settings.Field, partitions, pinned int) (int32, int32) {
	if partitions > 0 && pinned > partitions {
		at.Key("pin_partitions").Fail("cannot be more than partitions, which is %d", partitions)
	}
	return int32(atMost(at.Key("partitions"), partitions, math.MaxInt32)), int32(atMost(at.Key("pin_partitions"), pinned, math.MaxInt32))
}
