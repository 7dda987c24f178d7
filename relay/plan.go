package relay

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay/internal/settings"
)

// A plan is a Config made ready to run. Checking and translating are one pass, so that nothing can
// be run that was not checked. Making a plan starts nothing and changes nothing, the Config included.
type plan struct {
	// config has the node-wide defaults filled in.
	config Config
	log    zerolog.Logger
	// If report has problems, the rest of the plan is not to be used.
	report settings.Report

	engine         engine.Config
	parties, peers *auth.Directory
	// memberTokens is nil outside a cluster.
	memberTokens *auth.Directory
	// hop is zero unless the hop protocol has a listener of its own.
	partner, admin, hop endpoint
	adminTokens         []string
	// credentials says whose each credential is, since no two may share one.
	credentials map[credential]settings.Field
	transports  map[linkKey]*transport
	// subscribers holds each party's rights, and under "" those of everyone else.
	subscribers map[string]subscriberRights
	// parts tells what a reload has changed.
	parts map[string]settings.Fingerprint
	// scrubbing says that the journal was opened to scrub.
	scrubbing bool
	// kafka is nil without brokers.
	kafka *kafka.Cluster
	// kafkaNeeds and examinations are for Examine.
	kafkaNeeds   kafka.Needs
	examinations []examination
	// as4 is nil unless the node is a gateway.
	as4 *as4.Settings
}

var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func newPlan(c Config, log zerolog.Logger) *plan {
	c = c.withDefaults()
	p := &plan{
		config:      c,
		log:         log,
		engine:      engine.Config{MaxPayload: int64(c.MaxPayload), Sources: map[string]pattern.List{}, Log: log},
		credentials: map[credential]settings.Field{},
		transports:  map[linkKey]*transport{},
		parts:       partsOf(c),
	}
	if c.file != nil {
		p.report.Warnings = slices.Clone(c.file.warnings)
	}
	at := p.report.Root()
	if c.Open && !c.isOpen() {
		at.Key("open").Fail("cannot go with parties or peers: a node that has any asks every caller for credentials")
	}
	if !nodeName.MatchString(c.Node) {
		at.Key("node").Bad(c.Node, "is not a name of up to 64 letters, digits, dots, hyphens and underscores")
	}
	notNegative(at.Key("max_payload"), c.MaxPayload)
	notNegative(at.Key("min_free"), *c.MinFree)
	notNegative(at.Key("retention"), *c.Retention)
	notNegative(at.Key("drain_timeout"), c.DrainTimeout)
	c.Log.check(at.Key("log"))

	p.engine.Defaults = c.Defaults.over(engine.DefaultTerms(), at.Key("defaults"))
	p.planSubscribing(at.Key("subscriptions"))
	p.planParties(at.Key("parties"))
	p.planKafka(at.Key("kafka"))
	p.planPeers(at.Key("peers"))
	p.planCluster(at)
	p.planAS4(at)
	p.planRoutes(at.Key("routes"))
	p.checkPins(at.Key("routes"))
	p.planSources(at.Key("sources"))
	p.refuseSharedSenders(at.Key("peers"))
	p.planListeners(at)
	p.refuseIgnored(at)
	return p
}

func (p *plan) err() error { return settings.Join(p.report.Problems) }

func (c Config) withDefaults() Config {
	c.Node = cmp.Or(c.Node, defaultNode)
	c.Data = cmp.Or(c.Data, defaultData)
	c.Listen = cmp.Or(c.Listen, defaultListen)
	c.Admin.Listen = cmp.Or(c.Admin.Listen, defaultAdminListen)
	c.MaxPayload = cmp.Or(c.MaxPayload, engine.DefaultMaxPayload)
	c.MinFree = cmp.Or(c.MinFree, new(defaultMinFree))
	c.Retention = cmp.Or(c.Retention, new(engine.DefaultRetention))
	c.DrainTimeout = cmp.Or(c.DrainTimeout, defaultDrainTimeout)
	if len(c.Routes) == 0 {
		c.Routes = []Route{{To: "*", Mailbox: &MailboxLink{}}}
	}
	return c
}

// isOpen reports whether the node asks for no credentials.
func (c Config) isOpen() bool { return len(c.Parties)+len(c.Peers) == 0 }

type quantity interface{ int | Size | time.Duration }

func notNegative[Q quantity](at settings.Field, value Q) Q {
	if value < 0 {
		at.Fail("cannot be negative")
	}
	return value
}

func atMost(at settings.Field, value, most int) int {
	if value > most {
		at.Fail("cannot be more than %d", most)
	}
	return notNegative(at, value)
}

// inherit returns the value that is set, or else the inherited one.
func inherit[Q quantity](at settings.Field, set *Q, inherited Q) Q {
	if set == nil {
		return inherited
	}
	return notNegative(at, *set)
}
