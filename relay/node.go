package relay

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/journal"
)

// A Node is a running relay. Its methods are safe for concurrent use.
type Node struct {
	plan    *plan
	host    host.Host
	journal *journal.Journal
	engine  *engine.Engine

	partnerHandler, adminHandler, hopHandler http.Handler
	// requests counts what has come in through Send and Handler, and links what plan.tasks started.
	requests, links gate
	stopLinks       context.CancelFunc
	// cutOff ends the calls that are still under way when draining has taken too long.
	cutOff context.CancelFunc

	listening           sync.Mutex
	partner, admin, hop *listener
	closed              bool

	// stop ends supervise. A cause other than context.Canceled is why the node failed.
	stop context.CancelCauseFunc
	done chan struct{}
	err  error
}

// Open checks the configuration, opens the journal and starts the links. It opens no listener, and
// waits for no link's far end. ctx bounds only the opening: the node runs until Close.
func Open(ctx context.Context, config Config) (*Node, error) {
	p := newPlan(config, config.Log.logger(config.withDefaults().Node))
	if err := p.err(); err != nil {
		return nil, err
	}
	for _, warning := range p.report.Warnings {
		p.log.Warn().Msg(warning.String())
	}
	j, err := journal.Open(ctx, journal.Options{
		Dir: p.config.Data, Node: p.config.Node, MinFree: int64(*p.config.MinFree), Scrub: p.scrubs(), Log: p.log,
	})
	if err != nil {
		return nil, err
	}
	e, err := engine.Open(ctx, j, p.engine)
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	for _, prepare := range p.beforeIntake {
		if err := prepare(e); err != nil {
			e.Close()
			return nil, errors.Join(err, j.Close())
		}
	}
	n := &Node{plan: p, host: host.From(ctx), journal: j, engine: e, done: make(chan struct{})}
	partner, peers := api.PartnerOptions{Engine: e, Parties: p.parties, Log: p.log}, p.hopHandler()
	if p.config.Hop == nil && len(p.config.Peers) > 0 {
		partner.Hop = peers
	}
	n.partnerHandler, n.hopHandler = n.requests.guard(api.Partner(partner)), n.requests.guard(peers)
	n.adminHandler = api.Admin(api.AdminOptions{Engine: e, Tokens: p.adminTokens, Log: p.log})

	life, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	n.stop = stop
	n.startLinks(context.WithoutCancel(ctx))
	go n.supervise(life)
	return n, nil
}

func (n *Node) startLinks(ctx context.Context) {
	n.plan.grace, n.cutOff = context.WithCancel(ctx)
	ctx, n.stopLinks = context.WithCancel(ctx)
	for _, run := range n.plan.tasks {
		n.links.enter()
		go func() {
			defer n.links.leave()
			run(ctx, n.engine)
		}()
	}
}

// Handler serves the partners' API, for a server of your own. It expects to be at the root of its
// paths; under a prefix, wrap it in http.StripPrefix. An open node asks for no credentials, so
// serve its handler on loopback only.
func (n *Node) Handler() http.Handler { return n.partnerHandler }

// HopHandler serves only the hop protocol, under /hop/v1/. Handler serves it too, unless Config.Hop
// is set. Under a prefix, wrap it in http.StripPrefix and end the peer's URL with that prefix.
func (n *Node) HopHandler() http.Handler { return n.hopHandler }

// AdminHandler serves the operators' API and the health checks. Without Admin.Tokens it asks for
// no credentials, so serve it on loopback only.
func (n *Node) AdminHandler() http.Handler { return n.adminHandler }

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
	case <-n.journal.Failed():
		n.cutOff() // nothing can be settled any more
	}
	n.stop(nil)
	n.plan.log.Info().Msg("draining")
	n.drain()
	n.engine.Close()
	failure := n.journal.Err()
	n.err = errors.Join(failure, n.journal.Close())
	if cause := context.Cause(life); !errors.Is(cause, context.Canceled) {
		n.err = errors.Join(cause, n.err)
	}
	n.plan.log.Err(n.err).Msg("stopped")
}

func (n *Node) drain() {
	deadline, cancel := context.WithTimeout(n.plan.grace, n.plan.config.DrainTimeout)
	defer cancel()
	requestsEnded, linksEnded := n.requests.shut(), n.links.shut()
	n.stopLinks()
	n.engine.Drain()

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
		n.plan.log.Warn().Msg("drain_timeout has passed; cutting off what is still under way")
	}
	// The admin listener goes last, so that probes see a node that is alive but not ready.
	admin.shutDown(deadline)
	n.cutOff()
	<-linksEnded
}
