package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/wake"
	"github.com/relay/relay/relay/internal/settings"
)

// A consumer is the transport of one of a subscription's links.
type consumer struct {
	engine.ConsumerLink
	*transport
	// plan is the latest that the transport was found to fit.
	plan *plan
	// retired is set once the transport is told to stop, and closed when it has.
	retired chan struct{}
}

func (c *consumer) hasEnded() bool {
	select {
	case <-c.retired:
		return true
	default:
		return false
	}
}

// runConsumers keeps a transport running for each link that the subscriptions need, until ctx ends.
func (n *Node) runConsumers(ctx context.Context) {
	running := map[string]*consumer{}
	var retiring sync.WaitGroup
	defer retiring.Wait()
	var retired wake.Signal
	retire := func(c *consumer) {
		retiring.Go(func() {
			c.retire(n.plan().config.DrainTimeout)
			close(c.retired)
			retired.Fire()
		})
	}
	for ctx.Err() == nil {
		ended := retired.Wait()
		needed, changed := n.home.engine.ConsumerLinks()
		var again <-chan time.Time
		if err := n.matchConsumers(ctx, running, needed, retire); err != nil && ctx.Err() == nil {
			n.plan().log.Error().Err(err).Msg("starting a subscription's link failed")
			again = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-ended:
		case <-n.replanned:
		case <-again:
		}
	}
}

func (n *Node) matchConsumers(ctx context.Context, running map[string]*consumer, needed []engine.ConsumerLink, retire func(*consumer)) error {
	maps.DeleteFunc(running, func(_ string, c *consumer) bool { return c.hasEnded() })
	p, wanted := n.plan(), make(map[string]*consumer, len(needed))
	for _, l := range needed {
		c := running[l.Name]
		// A link has one transport at a time, so the old one ends first. Other links do not wait for that.
		if c != nil && c.retired != nil {
			continue
		}
		if c == nil || c.plan != p {
			t := p.consumerTransport(l)
			if t == nil {
				continue
			}
			if c == nil || c.fingerprint != t.fingerprint {
				c = &consumer{ConsumerLink: l, transport: t}
			}
		}
		c.plan, wanted[l.Name] = p, c
	}
	for name, c := range running {
		if wanted[name] != c && c.retired == nil {
			c.retired = make(chan struct{})
			retire(c)
		}
	}
	for name, c := range wanted {
		if running[name] == nil {
			if err := n.attach(map[linkKey]*transport{{c.Kind, name}: c.transport}); err != nil {
				return err
			}
			n.start(c.transport)
			running[name] = c
		}
	}
	var links []engine.ConsumerLink
	for _, c := range running {
		links = append(links, c.ConsumerLink)
	}
	return n.home.engine.CloseConsumerLinks(ctx, links)
}

// consumerTransport returns nil for a link that cannot run under this plan. One to a topic that is no
// longer allowed does run: it is given nothing new, and only it can resolve a batch that is in doubt.
func (p *plan) consumerTransport(l engine.ConsumerLink) (t *transport) {
	switch {
	case l.Consumer.Webhook != nil:
		if options, err := p.planWebhookConsumer(l.Party, l.Consumer.Webhook); err == nil {
			t = webhookTransport(l.Name, options)
			t.fingerprint = settings.FingerprintOf([]any{p.config.Subscriptions.Networks, p.config.Parties[l.Party].Subscriptions.Networks})
		}
	case l.Consumer.Kafka != nil && p.kafka != nil:
		topic := l.Consumer.Kafka.Topic
		namedByParty := l.Party != engine.Operator && !slices.Contains(p.rightsOf(l.Party).topics, topic)
		// A new pin is to move the copies' groups at the reload, when the topic's readers have caught up.
		pin, partitions := p.pinOf(topic), p.partitionsOf(topic)
		t = p.kafkaTransport(kafka.LinkOptions{
			Name: l.Name, Topic: topic, Partitions: partitions, PinPartitions: pin,
			NamedByParty: func(string) bool { return namedByParty }, Log: p.log,
		})
		t.fingerprint = settings.FingerprintOf([]any{p.config.Kafka, namedByParty, pin, partitions})
	}
	if t != nil {
		run := t.run
		t.run = func(ctx, calls context.Context, e *engine.Engine) {
			run(host.With(ctx, host.From(ctx).ForParty(l.Party)), calls, e)
		}
	}
	return t
}
