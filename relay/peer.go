package relay

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/peer"
	"github.com/relay/relay/relay/internal/settings"
)

// A Peer is another node, or a program that uses package hop/client. Its key in Config.Peers is its own node name.
type Peer struct {
	// URL is where the peer serves the hop protocol, up to /hop/v1/. With one, this node dials for both
	// directions, so the peer need not be able to connect to it. Without one, the peer dials.
	URL string `yaml:"url"`
	// TLS and Proxy go with URL, and are as in WebhookLink.
	TLS   *ClientTLS `yaml:"tls"`
	Proxy Secret     `yaml:"proxy"`

	// Kafka reaches the peer through two topics instead of HTTP.
	Kafka *KafkaPeer `yaml:"kafka"`

	// Tokens are the same at both ends. All are accepted, and the first is sent.
	Tokens []Secret `yaml:"token"`
	// Certificates and Subjects admit a peer that dials, as they do a Party.
	Certificates []string `yaml:"certificate,path"`
	Subjects     []string `yaml:"subject"`

	// MaySendAs lists the senders that it may speak for, and MaySendTo the recipients that it may send
	// to; by default none. In a pattern, * stands for any run of characters, and a leading ! excludes.
	MaySendAs []string `yaml:"may_send_as"`
	MaySendTo []string `yaml:"may_send_to"`
	// Quota caps the unsettled bytes that came from it. With the default, zero, it may hold as much as
	// it leaves free on the disk.
	Quota Size `yaml:"quota"`
	// ReceiveOnly has this node take messages from the peer, and give it only their outcomes.
	ReceiveOnly bool `yaml:"receive_only"`

	Retry  PeerRetry  `yaml:"retry"`
	Limits PeerLimits `yaml:"limits"`
}

// PeerRetry says how a peer that is down is tried again, which it is for ever.
type PeerRetry struct {
	_ growing

	// Probe is the longest wait between attempts. The default is 2 seconds.
	Probe time.Duration `yaml:"probe"`
}

// PeerLimits are this node's offer to a peer. The lower of the two ends' values holds, except for Timeout.
type PeerLimits struct {
	_ growing

	// Message is the largest payload; a larger one becomes a dead letter. The default is Config.MaxPayload.
	Message Size `yaml:"message"`
	// Request is the largest body of a request or response, from 128 KiB to 16 MiB. The default, 1 MB,
	// passes nginx as it comes. Larger payloads cross in fragments.
	Request Size `yaml:"request"`
	// Batch is the most messages in a batch, up to 10,000. The default is 1,000.
	Batch int `yaml:"batch"`
	// InFlight is the most unconfirmed batches in each direction, up to 16. The default is 4.
	InFlight int `yaml:"in_flight"`
	// Heartbeat is the longest that a pull waits, and that an idle link stays silent. The default is 10 seconds.
	Heartbeat time.Duration `yaml:"heartbeat"`
	// Timeout bounds a request, beyond its wait. The higher of the two ends' holds. The default is 30 seconds.
	Timeout time.Duration `yaml:"timeout"`
}

// HopListener gives the hop protocol a listener of its own, which partners need not be able to reach.
type HopListener struct {
	_ growing

	// Listen is its host and port.
	Listen string `yaml:"listen"`
	// TLS, if set, makes it speak HTTPS only. Its ClientCA vouches for Peer.Subjects.
	TLS *ServerTLS `yaml:"tls"`
}

func (p *plan) planPeers(at settings.Field) {
	p.engine.Peers = map[string]engine.Peer{}
	credentials := map[string]auth.Credentials{}
	listenerTLS, tlsKey := p.config.TLS, "tls"
	if p.config.Hop != nil {
		listenerTLS, tlsKey = p.config.Hop.TLS, "hop.tls"
	}
	for _, name := range slices.Sorted(maps.Keys(p.config.Peers)) {
		far, at := p.config.Peers[name], at.Key(name)
		if checkNodeName(at, name) && name == p.config.Node {
			at.Bad(name, "is this node's own name; a peer goes by the name in its own file")
		}
		p.engine.Peers[name] = far.rights(at)
		if far.Kafka != nil {
			p.planKafkaPeer(at, name, far)
			continue
		}
		credentials[name] = p.planCredentials(at, Party{Tokens: far.Tokens, Certificates: far.Certificates, Subjects: far.Subjects}, listenerTLS, tlsKey)
		p.planHTTPPeer(at, name, far)
	}
	var err error
	if p.peers, err = auth.NewDirectory(credentials); err != nil && len(p.report.Problems) == 0 {
		at.Fail("%v", err)
	}
}

func (far Peer) rights(at settings.Field) engine.Peer {
	rights := engine.Peer{
		MaySendAs:   planPatterns(at.Key("may_send_as"), far.MaySendAs),
		MaySendTo:   planPatterns(at.Key("may_send_to"), far.MaySendTo),
		Quota:       int64(notNegative(at.Key("quota"), far.Quota)),
		Retry:       Retry{Probe: far.Retry.Probe}.over(engine.DefaultRetry(engine.PeerLink), at.Key("retry")),
		ReceiveOnly: far.ReceiveOnly,
	}
	if (len(far.MaySendAs) == 0) != (len(far.MaySendTo) == 0) {
		at.Warn("has only one of may_send_as and may_send_to, so every message from it becomes a dead letter")
	}
	return rights
}

func (p *plan) planHTTPPeer(at settings.Field, name string, far Peer) {
	options := peer.Options{Name: name, Limits: p.planPeerLimits(at.Key("limits"), far.Limits), ReceiveOnly: far.ReceiveOnly, Log: p.log}
	switch {
	case far.URL != "":
		far.planDialling(at, &options)
	case far.TLS != nil || far.Proxy != "":
		at.Fail("has tls or proxy, which are for dialling, but no url")
	case len(far.Tokens)+len(far.Certificates)+len(far.Subjects) == 0:
		at.Fail("needs kafka, a url to dial, or a token, certificate or subject by which it can dial in")
	}
	p.examinations = append(p.examinations, examination{at.String(), func(ctx context.Context, r *checkup.Report) {
		options.Examine(ctx, p.config.Node, r)
	}})
	var link *peer.Link
	t := &transport{run: func(ctx, _ context.Context, _ *engine.Engine) { link.Run(ctx) }}
	t.join = func(_ context.Context, front, home *engine.Engine) error {
		link = peer.New(front, home, options)
		t.server = link.Server()
		return nil
	}
	p.addTransport(engine.PeerLink, name, t, far.URL, far.TLS, far.Proxy, options.Token, options.Limits, options.ReceiveOnly)
}

func (far Peer) planDialling(at settings.Field, options *peer.Options) {
	options.URL = planURL(at.Key("url"), Secret(far.URL), "https", "http")
	options.TLS, options.Proxy = far.TLS.plan(at.Key("tls")), planProxy(at.Key("proxy"), far.Proxy)
	if len(far.Tokens) > 0 {
		options.Token = string(far.Tokens[0])
	} else if far.TLS == nil || far.TLS.Cert == "" {
		at.Fail("needs a token, or tls.cert and tls.key, to prove itself when it dials")
	}
	switch target := options.URL; {
	case target == nil:
	case target.User != nil || target.RawQuery != "" || target.Fragment != "":
		at.Key("url").Fail("takes no credentials, query or fragment; give a token instead")
	case target.Scheme == "http" && far.TLS != nil:
		at.Key("tls").Fail("has no effect, because the url does not begin with https")
	case target.Scheme == "http" && !isLoopback(target.Hostname()):
		at.Key("url").Warn("is http beyond loopback, so the token and payloads travel in the clear")
	}
}

func (p *plan) planPeerLimits(at settings.Field, l PeerLimits) channel.Limits {
	if l.Request != 0 && (l.Request < channel.MinRequest || l.Request > channel.MaxRequest) {
		at.Key("request").Fail("must be from %dKiB to %dMiB", channel.MinRequest>>10, channel.MaxRequest>>20)
	}
	checkPeerWait(at.Key("heartbeat"), l.Heartbeat)
	checkPeerWait(at.Key("timeout"), l.Timeout)
	if l.Message > p.config.MaxPayload {
		at.Key("message").Fail("is above max_payload, which is %d bytes", p.config.MaxPayload)
	}
	return channel.Limits{
		Timeout: l.Timeout, Heartbeat: l.Heartbeat, Request: int64(l.Request), Window: p.engine.Defaults.Window.Time,
		Message:  int64(cmp.Or(notNegative(at.Key("message"), l.Message), p.config.MaxPayload)),
		Batch:    atMost(at.Key("batch"), l.Batch, channel.MaxBatch),
		InFlight: atMost(at.Key("in_flight"), l.InFlight, channel.MaxInFlight),
	}
}

func checkPeerWait(at settings.Field, wait time.Duration) {
	if wait != 0 && (wait < channel.MinHeartbeat || wait > channel.MaxWait) {
		at.Fail("must be from %s to %s", channel.MinHeartbeat, channel.MaxWait)
	}
}

// hopHandler is called once the transports are attached.
func (p *plan) hopHandler(members http.Handler, access api.Access, budget *memory.Budget) http.Handler {
	servers := map[string]api.HopServer{}
	for key, t := range p.transports {
		if t.server != nil {
			servers[key.name] = t
		}
	}
	return api.Hop(api.HopOptions{Peers: p.peers, Servers: servers, Members: members, Memory: budget, Access: access, Log: p.log})
}

// A peerRoute is the name of the peer that a route leads to.
type peerRoute string

func (name peerRoute) plan(p *plan, at settings.Field, route *engine.Route) {
	switch far, known := p.config.Peers[string(name)]; {
	case !known:
		at.Bad(string(name), "is not one of peers")
	case far.ReceiveOnly:
		at.Bad(string(name), "is receive_only, so no message could go to it")
	case route.Convert != nil:
		at.Fail("cannot go with convert: a message crosses hops as it came, and is converted at the last")
	case route.Retry != engine.DefaultRetry(engine.PeerLink):
		at.Fail("cannot go with the route's retry; set retry under the peer")
	}
	route.Name = string(name)
}
