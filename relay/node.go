package relay

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/metrics"
	"github.com/relay/relay/internal/wake"
)

// A Node is a running relay. Its methods are safe for concurrent use.
type Node struct {
	host        host.Host
	front, home *half
	metrics     *metrics.Metrics
	failures    *auth.Failures
	// scrapes serves the metrics.
	scrapes http.Handler
	// partners and peers are what Handler and HopHandler return. Each keeps its callers to their shares across reloads.
	partners, peers http.Handler

	// serving is replaced by a reload, of which reloading admits one at a time.
	serving   atomic.Pointer[serving]
	reloading wake.Lock
	// latest is the plan that says which credentials still stand. During a reload it is ahead of serving.
	latest atomic.Pointer[plan]
	// replanned tells runConsumers of a reload.
	replanned chan struct{}

	// requests counts what has come in through Send and Handler, and links the transports that run.
	requests, links gate
	// linksLife ends when draining begins, and grace when it has taken too long.
	linksLife, grace  context.Context
	stopLinks, cutOff context.CancelFunc

	listening           sync.Mutex
	partner, admin, hop *listener
	closed              bool

	// stop ends supervise. A cause other than context.Canceled is why the node failed.
	stop context.CancelCauseFunc
	done chan struct{}
	err  error
}

// serving is the plan in force, with its handlers.
type serving struct {
	*plan
	partnerHandler, adminHandler, hopHandler http.Handler
}

// Open checks the configuration, opens the journal and starts the links. It opens no listener, and
// waits for no link's far end. ctx bounds only the opening: the node runs until Close.
//
// The node goes on reading config's maps, slices and pointers, so do not change what they hold.
func Open(ctx context.Context, config Config) (*Node, error) {
	p := newPlan(config, config.Log.logger(config.withDefaults().Node))
	// A check leaves this out, since it runs in another environment than the node.
	if config.file != nil {
		p.report.Problems = append(p.report.Problems, config.file.variables.CheckInForce()...)
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	for _, warning := range p.report.Warnings {
		p.log.Warn().Msg(warning.String())
	}
	p.scrubbing = p.scrubs()
	ctx, err := host.Ration(ctx)
	if err != nil {
		return nil, err
	}
	transports := p.inherit(nil)
	n := &Node{host: host.From(ctx), failures: auth.NewFailures(p.log), done: make(chan struct{})}
	n.metrics = metrics.New(n.failures)
	if err := n.openHalves(ctx, p); err != nil {
		return nil, err
	}
	n.reloading, n.replanned = wake.NewLock(), make(chan struct{}, 1)
	n.scrapes = n.metrics.Handler(n.front.engine, n.home.engine)
	ctx = context.WithoutCancel(ctx)
	n.grace, n.cutOff = context.WithCancel(ctx)
	if err := n.attach(transports); err != nil {
		n.cutOff()
		return nil, errors.Join(err, n.closeHalves())
	}
	life, stop := context.WithCancelCause(ctx)
	n.stop = stop
	n.linksLife, n.stopLinks = context.WithCancel(ctx)
	n.latest.Store(p)
	n.serveBy(p)
	n.partners = api.ShareRequests(n.handler(func(s *serving) http.Handler { return s.partnerHandler }), n.host.Connections(host.Partners))
	n.peers = api.ShareRequests(n.handler(func(s *serving) http.Handler { return s.hopHandler }), n.host.Connections(host.Peers))
	for _, t := range transports {
		n.start(t)
	}
	n.start(&transport{run: func(ctx, _ context.Context, _ *engine.Engine) { n.runConsumers(ctx) }})
	go n.supervise(life)
	return n, nil
}

func (n *Node) plan() *plan { return n.serving.Load().plan }

func (n *Node) serveBy(p *plan) {
	access := api.Access{Failures: n.failures, TrustProxies: p.config.Open}
	partner := api.PartnerOptions{Engine: n.front.engine, Parties: p.parties, AS4: n.as4Handler(p), Membership: n.membership(p), Access: access, Log: p.log}
	admin := api.AdminOptions{Engine: n.home.engine, Tokens: p.adminTokens, Parties: p.parties, Member: p.member(), Access: access, Log: p.log}
	var members http.Handler
	if partner.Membership != nil {
		members = api.Members(partner.Membership, access, p.log)
		admin.Front = api.Admin(api.AdminOptions{Engine: n.front.engine, Tokens: p.adminTokens, Parties: p.parties, Access: access, Log: p.log})
	}
	peers := p.hopHandler(members, access, n.front.engine.Memory())
	if p.config.Hop == nil {
		if partner.Members = members; len(p.config.Peers) > 0 {
			partner.Hop = peers
		}
	}
	if p.as4 != nil {
		p.gateway().TakeEffect()
	}
	n.metrics.SetCertificates(p.certificateExpiries())
	admin.InvalidCertificates = p.invalidCertificates
	admin.CurrentTokens = func() []string { return n.plan().adminTokens }
	admin.Metrics = n.scrapes
	admin.Reload = func(ctx context.Context, actor string) (api.Changes, error) {
		changes, err := n.reload(ctx, actor)
		return api.Changes(changes), err
	}
	n.serving.Store(&serving{p, n.requests.guard(api.Partner(partner)), api.Admin(admin), n.requests.guard(peers)})
}

// handler serves each request by the configuration that is then in force.
func (n *Node) handler(of func(*serving) http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { of(n.serving.Load()).ServeHTTP(w, r) })
}

// Handler serves the partners' API, for a server of your own. It expects to be at the root of its
// paths; under a prefix, wrap it in http.StripPrefix. An open node asks for no credentials, so
// serve its handler on loopback only.
func (n *Node) Handler() http.Handler { return n.partners }

// HopHandler serves only other nodes: peers under /hop/v1/, and members under /cluster/v1/. Handler
// serves them too, unless Config.Hop is set.
// Under a prefix, wrap it in http.StripPrefix and end the peer's URL with that prefix.
func (n *Node) HopHandler() http.Handler { return n.peers }

// AdminHandler serves the operators' API and the health checks. Without Admin.Tokens it asks for
// no credentials, so serve it on loopback only.
func (n *Node) AdminHandler() http.Handler {
	return n.handler(func(s *serving) http.Handler { return s.adminHandler })
}

// Close drains the node and stops it. It takes no more work, ends long polls, lets requests and
// calls under way finish for up to Config.DrainTimeout, and closes the journal. What is not yet
// delivered stays there for the next Open.
//
// It returns why the node failed, if it did. Calling it again returns the same.
func (n *Node) Close() error {
	n.stop(nil)
	<-n.done
	return n.err
}

// Done is closed once the node has stopped, after Close or by itself. It stops by itself when its
// journal or a listener fails; Close then returns the cause.
func (n *Node) Done() <-chan struct{} { return n.done }

func (n *Node) supervise(life context.Context) {
	defer close(n.done)
	select {
	case <-life.Done():
	case <-n.home.journal.Failed():
		n.cutOff() // nothing can be settled any more
	case <-n.front.journal.Failed():
		n.cutOff()
	}
	n.stop(nil)
	n.plan().log.Info().Msg("draining")
	n.drain()
	n.err = n.closeHalves()
	if cause := context.Cause(life); !errors.Is(cause, context.Canceled) {
		n.err = errors.Join(cause, n.err)
	}
	n.plan().log.Err(n.err).Msg("stopped")
}

func (n *Node) drain() {
	deadline, cancel := context.WithTimeout(n.grace, n.plan().config.DrainTimeout)
	defer cancel()
	requestsEnded, linksEnded := n.requests.shut(), n.links.shut()
	n.stopLinks()
	for _, h := range n.halves() {
		h.engine.Drain()
	}

	partner, admin, peers := n.endListening()
	partner.shutDown(deadline)
	peers.shutDown(deadline)
	for _, ended := range []<-chan struct{}{requestsEnded, linksEnded} {
		select {
		case <-ended:
		case <-deadline.Done():
		}
	}
	if errors.Is(deadline.Err(), context.DeadlineExceeded) {
		n.plan().log.Warn().Msg("drain_timeout has passed; cutting off what is still under way")
	}
	// The admin listener goes last, so that probes see a node that is alive but not ready.
	admin.shutDown(deadline)
	n.cutOff()
	<-linksEnded
}
