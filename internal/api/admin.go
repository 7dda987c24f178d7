package api

import (
	"context"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api/openapi"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/wake"
)

// AdminOptions are what the admin listener needs.
type AdminOptions struct {
	Engine *engine.Engine
	// Tokens are accepted as bearer tokens, or as Basic credentials with the name admin.
	// With none, the listener answers only as a loopback host.
	Tokens []string
	// CurrentTokens, if set, returns those in force, which a reload may have changed.
	CurrentTokens func() []string
	// Parties says which kinds of credential each party has.
	Parties *auth.Directory
	// Member is set on a member of a cluster, whose home Engine is. Front is then given all under frontPath.
	Member *cluster.Member
	Front  http.Handler
	// InvalidCertificates, if set, lists those in force that are outside their dates.
	InvalidCertificates func(now time.Time) []InvalidCertificate
	// Metrics, if set, is served at /metrics.
	Metrics http.Handler
	// Reload, if set, reads the node's configuration again and applies it.
	Reload func(ctx context.Context, actor string) (Changes, error)
	Access Access
	Log    zerolog.Logger
}

// Changes is the answer to a reload.
type Changes struct {
	Added    []string `json:"added"`
	Changed  []string `json:"changed"`
	Removed  []string `json:"removed"`
	Warnings []string `json:"warnings"`
}

type admin struct {
	engine *engine.Engine
	open   bool
	tokens *auth.Directory
	access Access
	log    zerolog.Logger

	parties *auth.Directory
	member  *cluster.Member
	// invalidCertificates may be nil.
	invalidCertificates func(now time.Time) []InvalidCertificate
	// currentTokens may be nil.
	currentTokens func() []string
	// scanning holds one token for the search that may be walking the store.
	scanning wake.Lock
}

// Admin returns the handler of the admin listener. Its two probes never need a token.
func Admin(o AdminOptions) http.Handler {
	tokens, err := operators(o.Tokens)
	if err != nil {
		o.Log.Error().Err(err).Msg("the admin listener refuses every token")
	}
	a := &admin{engine: o.Engine, open: len(o.Tokens) == 0, tokens: tokens, access: o.Access, log: o.Log}
	a.parties, a.member, a.scanning = o.Parties, o.Member, wake.NewLock()
	a.invalidCertificates, a.currentTokens = o.InvalidCertificates, o.CurrentTokens
	r := newRouter(o.Log)
	r.describe(openapi.Admin)
	r.get("/healthz", a.health)
	r.get("/readyz", a.readiness)
	routeConsole(r)
	a.routeOperations(r)
	a.routeSubscriptions(r)
	a.routeCluster(r)
	if o.Front != nil {
		r.Mount(frontPath+"/", o.Front)
	}
	if o.Metrics != nil {
		r.get("/metrics", a.guarded(func(x *exchange) error {
			o.Metrics.ServeHTTP(x, x.request)
			return nil
		}))
	}
	if o.Reload != nil {
		r.post("/v1/admin/reload", a.guarded(func(x *exchange) error {
			changes, err := o.Reload(x.request.Context(), x.actor())
			return answerWith(x, http.StatusOK, changes, err)
		}))
	}
	r.NotFound(r.serve(a.guarded(notFound)))
	return r
}

// guarded lets only an operator through to h.
func (a *admin) guarded(h handler) handler {
	return func(x *exchange) (err error) {
		if a.open {
			err = a.access.guardOpen(auth.Admin, x.request)
		} else {
			_, err = a.access.identify(auth.Admin, a.tokens, x.request)
		}
		if err != nil {
			return err
		}
		if a.currentTokens != nil {
			x.confirmCaller = func() error { return confirmOperator(x.request, a.currentTokens()) }
		}
		x.chargeTo(a.engine.Memory(), engine.Operator)
		return h(x)
	}
}

func operators(tokens []string) (*auth.Directory, error) {
	return auth.NewDirectory(map[string]auth.Credentials{"admin": {Tokens: tokens}})
}

// confirmOperator checks a request that is under way against the tokens that are in force by now.
func confirmOperator(r *http.Request, tokens []string) error {
	if len(tokens) == 0 {
		return nil
	}
	current, err := operators(tokens)
	if err == nil {
		_, err = current.Identify(r)
	}
	return err
}

type probe struct {
	Status string `json:"status"`
}

func (a *admin) health(x *exchange) error { return x.answer(http.StatusOK, probe{"ok"}) }

func (a *admin) readiness(x *exchange) error {
	err := a.engine.Ready()
	switch {
	case err == nil:
		return x.answer(http.StatusOK, probe{"ready"})
	case hop.CodeOf(err) == hop.DiskFull, hop.CodeOf(err) == hop.Unavailable:
		return err
	}
	return hop.Errorf(hop.Unavailable, "the journal cannot accept; the node's log has the cause")
}
