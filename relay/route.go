package relay

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay/internal/settings"
)

// A Route leads recipients to exactly one link: set one of the link fields.
type Route struct {
	_ growing

	// To is a recipient's name, or a pattern in which * stands for any run of characters.
	To string `yaml:"to"`
	// Name identifies the route's queue, so it must stay the same when To changes. The default is To.
	// A route to a peer has none.
	Name string `yaml:"name"`
	// Retention replaces Config.Retention for this route.
	Retention *time.Duration `yaml:"retention"`
	Retry     Retry          `yaml:"retry"`
	// Convert, if set, is applied to all that the link is given.
	Convert *Convert `yaml:"convert"`

	Mailbox *MailboxLink `yaml:"mailbox"`
	Webhook *WebhookLink `yaml:"webhook"`
	Kafka   *KafkaLink   `yaml:"kafka"`
	AS4     *AS4Link     `yaml:"as4"`
	// Peer is the name of one of Config.Peers.
	Peer string `yaml:"peer"`
}

// A linkSettings is the part of a route that belongs to one kind of link.
type linkSettings interface {
	// plan checks the settings and completes the route, whose other fields are set. A link that
	// works by itself passes a transport to p.addTransport.
	plan(p *plan, at settings.Field, route *engine.Route)
}

// links returns every kind of link, which is also its key in a route, with nil for those not set.
func (r Route) links() map[engine.Kind]linkSettings {
	return map[engine.Kind]linkSettings{
		engine.Mailbox:  ifSet(r.Mailbox),
		engine.Webhook:  ifSet(r.Webhook),
		engine.Kafka:    ifSet(r.Kafka),
		engine.AS4:      ifSet(r.AS4),
		engine.PeerLink: ifSet(peerRoute(r.Peer)),
	}
}

func ifSet[L interface {
	comparable
	linkSettings
}](link L) linkSettings {
	var unset L
	if link == unset {
		return nil
	}
	return link
}

// Retry says when a message that failed is tried again, and when it becomes a dead letter.
// A link that is down is tried for ever, and that does not count against its messages.
type Retry struct {
	_ growing

	// Attempts is how many are made at most. The default, zero, sets no limit.
	Attempts int `yaml:"attempts"`
	// For is how long after the first failure they go on. The default is 72 hours; zero sets no limit.
	For *time.Duration `yaml:"for"`
	// Interval is the first wait. The default is 1 second.
	Interval time.Duration `yaml:"interval"`
	// Backoff multiplies the wait each time. The default is 2; 1 keeps it even.
	Backoff float64 `yaml:"backoff"`
	// MaxInterval is the longest wait. The default is 1 hour, or Interval if that is longer.
	MaxInterval time.Duration `yaml:"max_interval"`
	// Probe is the longest wait while the link is down. The default is 10 seconds for a webhook, otherwise 2.
	Probe time.Duration `yaml:"probe"`
}

func (r Retry) over(policy engine.RetryPolicy, at settings.Field) engine.RetryPolicy {
	policy.Attempts = notNegative(at.Key("attempts"), r.Attempts)
	policy.For = inherit(at.Key("for"), r.For, policy.For)
	policy.Interval = cmp.Or(notNegative(at.Key("interval"), r.Interval), policy.Interval)
	policy.MaxInterval = cmp.Or(r.MaxInterval, max(policy.MaxInterval, policy.Interval))
	policy.Backoff = cmp.Or(r.Backoff, policy.Backoff)
	policy.Probe = cmp.Or(notNegative(at.Key("probe"), r.Probe), policy.Probe)
	policy.NeedsProof = policy.NeedsProof && reflect.ValueOf(r).IsZero()
	if policy.MaxInterval < policy.Interval {
		at.Key("max_interval").Fail("must be at least the interval, which is %s", policy.Interval)
	}
	if !(policy.Backoff >= 1) {
		at.Key("backoff").Fail("must be 1 or more")
	}
	return policy
}

func (p *plan) planRoutes(at settings.Field) {
	named := map[string]int{}
	for i, r := range p.config.Routes {
		at := at.Index(i)
		route := engine.Route{
			To:        planPattern(at.Key("to"), r.To),
			Name:      cmp.Or(r.Name, r.To),
			Retention: inherit(at.Key("retention"), r.Retention, *p.config.Retention),
			Convert:   r.Convert.plan(at.Key("convert"), p.config.MaxPayload),
		}
		shadow := slices.IndexFunc(p.engine.Routes, func(earlier engine.Route) bool { return covers(earlier.To, route.To) })
		switch first, taken := named[route.Name]; {
		case shadow >= 0:
			at.Key("to").Bad(r.To, "is never reached, because routes[%d] matches first; move it above that one", shadow)
		case r.Peer != "":
			// Its queue has the peer's name.
		case taken && route.Name != "":
			at.Key("name").Bad(route.Name, "is already the name of routes[%d]", first)
		case strings.HasPrefix(route.Name, reservedPrefix+"subscription"):
			at.Key("name").Bad(route.Name, "is reserved for the links of subscriptions")
		case route.Name == engine.OwnFront:
			at.Key("name").Bad(route.Name, "is reserved for a link of a cluster's member")
		case r.Name != "" && !fitsEnvelope(r.Name):
			at.Key("name").Bad(r.Name, "cannot be a name: %s", textRule)
		}
		if r.Peer == "" {
			named[route.Name] = i
		}
		p.planLink(at, r, &route)
		p.engine.Routes = append(p.engine.Routes, route)
	}
}

func (p *plan) planLink(at settings.Field, r Route, route *engine.Route) {
	links := r.links()
	var all, set []string
	for _, kind := range slices.Sorted(maps.Keys(links)) {
		all = append(all, string(kind))
		if links[kind] != nil {
			set, route.Kind = append(set, string(kind)), kind
		}
	}
	route.Retry = r.Retry.over(engine.DefaultRetry(route.Kind), at.Key("retry"))
	switch len(set) {
	case 0:
		at.Fail("needs a link: one of %s", strings.Join(all, ", "))
	case 1:
		links[route.Kind].plan(p, at.Key(set[0]), route)
	default:
		at.Fail("has %s, but a route leads to exactly one link", strings.Join(set, " and "))
	}
}

// routeIndex returns the index of a recipient's route, or -1.
func (p *plan) routeIndex(name string) int {
	return slices.IndexFunc(p.config.Routes, func(r Route) bool { return pattern.Pattern(r.To).Match(name) })
}

// scrubs reports whether the node or some route wants no settled payload left readable.
func (p *plan) scrubs() bool {
	return *p.config.Retention == 0 || slices.ContainsFunc(p.engine.Routes, func(route engine.Route) bool { return route.Retention == 0 })
}
