package api

import (
	"net/http"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
)

// A side is the half of a member that a partner's request is passed to. It follows cluster.Path.
type side string

const (
	frontSide side = "front"
	homeSide  side = "home"
)

// Membership is what the handlers of a cluster's member need.
type Membership struct {
	Member      *cluster.Member
	Front, Home *engine.Engine
	// Tokens are those that members show each other.
	Tokens *auth.Directory
}

// sides returns a partner API for each engine, for callers that a member has authenticated.
func (m *Membership) sides(log zerolog.Logger) (front, home *partner) {
	front = &partner{engine: m.Front, vouched: true, log: log}
	home = &partner{engine: m.Home, vouched: true, member: m.Member, log: log}
	return front, home
}

// Members returns the handler of all under cluster.Path: the members' own calls, and the partners'
// requests that they pass on.
func Members(m *Membership, access Access, log zerolog.Logger) http.Handler {
	r := newRouter(log)
	front, home := m.sides(log)
	front.routeMessages(r, cluster.Path+string(frontSide))
	home.routeHome(r, cluster.Path+string(homeSide))
	r.get(cluster.Path+string(homeSide)+"/v1/messages/*", home.asParty(home.status))
	r.get(cluster.Path+string(homeSide)+holdingsPath+"{name}", home.asParty(func(x *exchange, party string) error {
		held, err := home.holding(party, x.pathValue("name"))
		return answerWith(x, http.StatusOK, held, err)
	}))
	r.post(cluster.Path+"{operation}", func(x *exchange) error {
		x.Header().Set("Content-Type", "application/cbor")
		return m.Member.Serve(x.request.Context(), x, x.pathValue("operation"), x)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if err := m.admit(access, request); err != nil {
			r.serve(func(*exchange) error { return err })(w, request)
			return
		}
		w.Header().Set(cluster.MemberHeader, m.Member.Self())
		r.ServeHTTP(w, request)
	})
}

func (m *Membership) admit(access Access, r *http.Request) error {
	if _, err := access.identify(auth.Member, m.Tokens, r); err != nil {
		return err
	}
	if meant := r.Header.Get(cluster.MemberHeader); meant != m.Member.Self() {
		return hop.Errorf(hop.Forbidden, "this is member %q, not %.64q: each needs a URL of its own", m.Member.Self(), meant)
	}
	return nil
}
