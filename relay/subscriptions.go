package relay

import (
	"cmp"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/filter"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/post"
	"github.com/relay/relay/internal/webhook"
	"github.com/relay/relay/relay/internal/settings"
)

// Subscriptions is the part of an agreement that limits a party's subscriptions. A field that is nil
// is inherited from Config.Subscriptions. Its lists of names take patterns, as Party.MaySendTo does.
type Subscriptions struct {
	// Mailboxes lists those that may be consumers, of the ones that the party may read. The default
	// is all of those but other parties' own.
	Mailboxes []string `yaml:"mailboxes"`
	// WebhookHosts lists the hosts, without ports, that a consumer's URL may name; by default none.
	WebhookHosts []string `yaml:"webhook_hosts"`
	// Networks lists, as in 10.1.0.0/16, the addresses that those hosts may have besides public ones.
	Networks []string `yaml:"networks"`
	// Topics lists the Kafka topics that may be consumers; by default none.
	Topics []string `yaml:"topics"`
	// Max is how many subscriptions the party may have. The default is 100, and on an open node as many as the node takes.
	Max *int `yaml:"max"`
	// Quota caps the unsettled bytes of each subscription, which beyond it misses messages. The
	// default is 1 GiB. Together they are also kept to a share of the disk. Zero lifts both limits.
	Quota *Size `yaml:"quota"`
}

const (
	defaultMaxSubscriptions  = 100
	defaultSubscriptionQuota = 1 << 30
)

type subscriberRights struct {
	engine.SubscriberTerms
	hosts, topics pattern.List
	fence         post.Fence
}

func (p *plan) planSubscribing(at settings.Field) {
	terms := engine.SubscriberTerms{Max: defaultMaxSubscriptions, Quota: defaultSubscriptionQuota}
	if p.config.isOpen() {
		terms.Max = math.MaxInt
	}
	defaults := p.config.Subscriptions.over(subscriberRights{SubscriberTerms: terms}, at)
	p.subscribers = map[string]subscriberRights{"": defaults}
	p.engine.Subscribing = engine.Subscribing{
		Compile: filter.CompileCached, Check: p.checkConsumer, Defaults: defaults.SubscriberTerms, Retention: *p.config.Retention,
	}
}

func (s Subscriptions) over(rights subscriberRights, at settings.Field) subscriberRights {
	rights.Max = inherit(at.Key("max"), s.Max, rights.Max)
	rights.Quota = int64(inherit(at.Key("quota"), s.Quota, Size(rights.Quota)))
	if s.Mailboxes != nil {
		// The exclusion keeps an empty list from meaning the default.
		rights.Mailboxes = append(planPatterns(at.Key("mailboxes"), s.Mailboxes), "!")
	}
	if s.Topics != nil {
		rights.topics = planPatterns(at.Key("topics"), s.Topics)
	}
	if s.WebhookHosts != nil {
		rights.hosts = planPatterns(at.Key("webhook_hosts"), s.WebhookHosts)
		for i, name := range rights.hosts {
			rights.hosts[i] = strings.TrimSuffix(strings.ToLower(name), ".")
			if strings.Contains(name, "/") || strings.Count(name, ":") == 1 {
				at.Key("webhook_hosts").Index(i).Bad(name, `is not a host alone, such as "*.acme.example"`)
			} else if !isPlainHost(name) {
				at.Key("webhook_hosts").Index(i).Bad(name, "would match no host: write a name in ASCII, with xn-- for other letters, and an address without its zone")
			}
		}
	}
	if s.Networks != nil {
		rights.fence.Networks = make([]netip.Prefix, len(s.Networks))
		for i, text := range s.Networks {
			var err error
			if rights.fence.Networks[i], err = netip.ParsePrefix(text); err != nil {
				at.Key("networks").Index(i).Bad(text, "is not a network, such as 10.1.0.0/16 or 127.0.0.1/32")
			} else if rights.fence.Networks[i].Masked().Addr().Is4In6() {
				at.Key("networks").Index(i).Bad(text, "would match no address: write an IPv4 network as such, as in 10.1.0.0/16")
			}
		}
	}
	return rights
}

func (p *plan) rightsOf(party string) subscriberRights {
	if rights, known := p.subscribers[party]; known {
		return rights
	}
	return p.subscribers[""]
}

func (p *plan) checkConsumer(party string, consumer link.Consumer) error {
	if consumer.Kafka != nil {
		return p.checkTopicConsumer(party, consumer.Kafka.Topic)
	}
	_, err := p.planWebhookConsumer(party, consumer.Webhook)
	return err
}

func refusalOf(report settings.Report) error {
	if len(report.Problems) == 0 {
		return nil
	}
	return hop.Errorf(hop.InvalidRequest, "%v", report.Problems[0])
}

func (p *plan) planWebhookConsumer(party string, w *link.WebhookConsumer) (webhook.Options, error) {
	var report settings.Report
	at, headers := report.Root().Key("consumer").Key("webhook"), map[string]Secret{}
	for name, value := range w.Headers {
		headers[name] = Secret(value)
	}
	options := webhook.Options{Options: receiver{url: Secret(w.URL), headers: headers}.plan(at)}
	if w.SigningSecret != "" {
		options.Keys = planKeys(at.Key("signing_secret"), []Secret{Secret(w.SigningSecret)})
	}
	if options.URL != nil && options.URL.User != nil {
		at.Key("url").Fail("is shown to whoever reads the subscription; put credentials in headers")
	}
	if err := refusalOf(report); err != nil || party == engine.Operator {
		return options, err
	}
	rights, name := p.rightsOf(party), options.URL.Hostname()
	options.Fence = &rights.fence
	// The Host header chooses among the sites that share an address.
	site := url.URL{Host: cmp.Or(options.Headers.Get("Host"), options.URL.Host)}
	for _, host := range []string{name, site.Hostname()} {
		if !isPlainHost(host) || !rights.hosts.Match(strings.TrimSuffix(strings.ToLower(host), ".")) {
			return options, hop.Errorf(hop.Forbidden, "the agreement of party %q does not allow webhooks on the host %.200q", party, host)
		}
	}
	if address, err := netip.ParseAddr(name); err == nil && !rights.fence.Allows(address) {
		return options, hop.Errorf(hop.Forbidden, "%s is not a public address, and the agreement of party %q does not allow its network", address, party)
	}
	return options, nil
}

// isPlainHost reports whether a host is called as it is written, so that patterns can judge it. The zone of an IPv6
// address is any text, and other letters than those of ASCII may be mapped to them.
func isPlainHost(host string) bool {
	return !strings.ContainsFunc(host, func(r rune) bool { return r == '%' || r > unicode.MaxASCII })
}

// mayCopyTo gives a party a route's topic only if that is spelled out, since writing there gets round may_send_to.
func (p *plan) mayCopyTo(party, topic string) bool {
	allowed := p.rightsOf(party).topics
	ofRoute := slices.ContainsFunc(p.config.Routes, func(r Route) bool { return r.Kafka != nil && cmp.Or(r.Kafka.Topic, r.To) == topic })
	// A route with a pattern has the topics of all its recipients, but for those to which the party may send itself.
	if !p.engine.Parties[party].MaySendTo.Match(topic) && len(p.routesToTopic(topic)) > 0 {
		ofRoute = true
	}
	return allowed.Match(topic) && (!ofRoute || p.config.isOpen() || slices.Contains(allowed, topic))
}

func (p *plan) checkTopicConsumer(party, topic string) error {
	if party != engine.Operator && !p.mayCopyTo(party, topic) {
		return hop.Errorf(hop.Forbidden, "the agreement of party %q does not allow the topic %.200q as a consumer", party, topic)
	}
	if p.kafka == nil {
		return hop.Errorf(hop.InvalidRequest, "this node has no Kafka cluster")
	}
	var report settings.Report
	at := report.Root().Key("consumer").Key("kafka").Key("topic")
	p.checkTopic(at, topic)
	if slices.ContainsFunc(p.config.Sources, func(s Source) bool { return s.Kafka.Topic == topic }) {
		at.Bad(topic, "is read by a source of this node, so copies would come back and be copied again")
	}
	for _, far := range p.config.Peers {
		if topics := cmp.Or(far.Kafka, &KafkaPeer{}); topics.Send == topic || topics.Receive == topic {
			at.Bad(topic, "is a topic of a peer")
		}
	}
	return refusalOf(report)
}
