package api

import (
	"net/http"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/memory"
)

// A HopServer answers one peer's requests, as channel.Server does.
type HopServer interface {
	Serve(w http.ResponseWriter, r *http.Request, op channel.Operation) error
}

// HopOptions are what the hop protocol's handler needs.
type HopOptions struct {
	// Peers tells who is calling, and Servers holds the server for each name.
	Peers   *auth.Directory
	Servers map[string]HopServer
	// Members, if set, is given all under cluster.Path.
	Members http.Handler
	Memory  *memory.Budget
	Access  Access
	Log     zerolog.Logger
}

// Hop returns the handler of the hop protocol, for the partner listener or for one of its own.
func Hop(o HopOptions) http.Handler {
	r := newRouter(o.Log)
	for _, op := range [...]channel.Operation{channel.Negotiate, channel.Push, channel.Pull, channel.Exchange, channel.Report} {
		r.post(channel.Path+string(op), func(x *exchange) error {
			peer, err := o.Access.identify(auth.Peer, o.Peers, x.request)
			if err != nil {
				return err
			}
			server := o.Servers[peer]
			if server == nil {
				return hop.Errorf(hop.Forbidden, "peer %q is not reached over HTTP", peer)
			}
			defer x.endWith(o.Peers.StandingOf(x.request, peer))()
			x.actAs(o.Peers, peer)
			if err := x.enter(o.Memory, "peer/"+peer); err != nil {
				return err
			}
			if err := x.occupyConnection("peer/" + peer); err != nil {
				return err
			}
			request := *x.request
			request.Body = pacedBody{x}
			return server.Serve(x, &request, op)
		})
	}
	if o.Members != nil {
		r.delegate(cluster.Path+"*", o.Members)
	}
	return r
}
