package relay

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// Cluster makes a node one of several members that any load balancer can spread requests over. Each
// accepts for every recipient, and Kafka carries each message to the member that is its recipient's
// home. All members have the same Config, but for Node and what is particular to their machines.
type Cluster struct {
	// Name begins the names of the cluster's topics. The default is "relay".
	Name string `yaml:"name"`
	// Members gives, by node name, the URL at which each member serves the hop protocol. Those that are
	// listed when the cluster first starts are its founders, and share the recipients by a hash.
	Members map[string]string `yaml:"members"`
	// Tokens are the same at all members. All are accepted, and the first is sent.
	Tokens []Secret `yaml:"token"`
	// TLS goes with URLs that begin with https.
	TLS *ClientTLS `yaml:"tls"`
	// Homes gives some recipients a founder other than the hash would. It counts when the cluster is founded.
	Homes map[string]string `yaml:"homes"`
	// Partitions is the size of each founder's topic, and counts then too. The default is 12.
	Partitions int `yaml:"partitions"`
}

// A dot would let one cluster's topics be taken for another's.
var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

var memberLink = linkKey{engine.PeerLink, engine.Cluster}

func (p *plan) planCluster(root settings.Field) {
	c, at := p.config.Cluster, root.Key("cluster")
	if c == nil || !p.hasKafka(at) {
		return
	}
	s := cluster.Settings{
		Name: cmp.Or(c.Name, defaultNode), Self: p.config.Node, Members: c.planMembers(at, p.config.Node), TLS: c.TLS.plan(at.Key("tls")),
		Homes: c.Homes, Partitions: int32(atMost(at.Key("partitions"), c.Partitions, math.MaxInt16)), Kafka: p.kafka, Log: p.log,
	}
	if !clusterName.MatchString(s.Name) {
		at.Key("name").Bad(c.Name, "is not a name of up to 64 letters, digits, hyphens and underscores")
	}
	for _, recipient := range slices.Sorted(maps.Keys(c.Homes)) {
		at := at.Key("homes").Key(recipient)
		if checkName(at, recipient); c.Members[c.Homes[recipient]] == "" {
			at.Bad(c.Homes[recipient], "is not one of cluster.members")
		}
	}
	tokens := p.planTokens(at, c.Tokens)
	if len(tokens) == 0 {
		at.Key("token").Fail("is missing: give all members the same")
	} else {
		s.Token = tokens[0]
	}
	// The report has all that could be wrong with the tokens.
	p.memberTokens, _ = auth.NewDirectory(map[string]auth.Credentials{"member": {Tokens: tokens}})
	p.checkFitsCluster(root, &s)
	p.kafkaNeeds.Member = s.Needs()
	p.examinations = append(p.examinations, examination{at.String(), s.Examine})

	t := &transport{}
	t.join = func(ctx context.Context, front, home *engine.Engine) (err error) {
		t.member, err = cluster.New(ctx, s, front, home)
		return err
	}
	t.run = func(ctx, calls context.Context, _ *engine.Engine) { t.member.Run(ctx, calls) }
	p.addTransport(memberLink.kind, memberLink.name, t, c, p.config.Kafka)
}

func (c *Cluster) planMembers(cluster settings.Field, self string) map[string]*url.URL {
	at, members, owners := cluster.Key("members"), map[string]*url.URL{}, map[string]string{}
	if _, listed := c.Members[self]; !listed {
		at.Fail("lacks this node, %q: give each member's node name and URL", self)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Members)) {
		at := at.Key(name)
		checkNodeName(at, name)
		target := planURL(at, Secret(strings.TrimRight(c.Members[name], "/")), "https", "http")
		switch {
		case target == nil:
			continue
		case target.User != nil || target.RawQuery != "" || target.Fragment != "":
			at.Fail("takes no credentials, query or fragment")
		case owners[target.String()] != "":
			at.Fail("is also the URL of %q; each member needs one of its own, not a load balancer's", owners[target.String()])
		case target.Scheme == "http" && !isLoopback(target.Hostname()) && name == self:
			at.Warn("is http beyond loopback, so the cluster's token and payloads travel in the clear")
		}
		members[name], owners[target.String()] = target, name
	}
	return members
}

// checkFitsCluster refuses what would have every member take one end of a channel for its own.
func (p *plan) checkFitsCluster(at settings.Field, s *cluster.Settings) {
	if p.config.AS4 != nil {
		at.Key("as4").Fail("cannot go with cluster: run the gateway as a node of its own, with a member as its peer")
	}
	for _, name := range slices.Sorted(maps.Keys(p.config.Peers)) {
		if s.Members[name] != nil {
			at.Key("peers").Key(name).Fail("is also one of cluster.members")
		} else if p.config.Peers[name].Kafka != nil {
			at.Key("peers").Key(name).Key("kafka").Fail("cannot go with cluster, since a peer's topic has one writer: reach it over HTTP")
		}
	}
}

// isClusterTopic reports whether a topic's name is kept for the cluster.
func (p *plan) isClusterTopic(topic string) bool {
	return p.config.Cluster != nil && cluster.Owns(cmp.Or(p.config.Cluster.Name, defaultNode), topic)
}

// member returns nil outside a cluster. It is called once the transports are attached.
func (p *plan) member() *cluster.Member {
	if t := p.transports[memberLink]; t != nil {
		return t.member
	}
	return nil
}

func (n *Node) membership(p *plan) *api.Membership {
	if p.member() == nil {
		return nil
	}
	return &api.Membership{Member: p.member(), Front: n.front.engine, Home: n.home.engine, Tokens: p.memberTokens}
}
