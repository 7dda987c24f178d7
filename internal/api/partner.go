package api

import (
	"cmp"
	"net/http"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api/openapi"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
)

// PartnerOptions are what the partner listener needs.
type PartnerOptions struct {
	Engine *engine.Engine
	// Parties is not used while the engine is open.
	Parties *auth.Directory
	// Hop, if set, is given all under channel.Path with the path unchanged. It does its own authentication.
	Hop http.Handler
	// AS4, if set, is given POST /as4.
	AS4 GatewayHandler
	// Membership is set on a member of a cluster, whose front Engine is.
	Membership *Membership
	// Members, if set, is given all under cluster.Path, as Hop is.
	Members http.Handler
	Access  Access
	Log     zerolog.Logger
}

// Anonymous is the sender, on an open node, of a message that names none.
const Anonymous = "anonymous"

type partner struct {
	engine  *engine.Engine
	parties *auth.Directory
	access  Access
	// vouched says that a member has authenticated the caller, and member is set at a home.
	vouched bool
	member  *cluster.Member
	log     zerolog.Logger
}

// Partner returns the handler of the partner listener.
func Partner(o PartnerOptions) http.Handler {
	p := &partner{engine: o.Engine, parties: o.Parties, access: o.Access, log: o.Log}
	r := newRouter(o.Log)
	r.describe(openapi.Partner)
	if o.Membership != nil {
		routeDoor(r, p, o.Membership)
	} else {
		p.routeMessages(r, "")
		p.routeHome(r, "")
	}
	if o.Members != nil {
		r.delegate(cluster.Path+"*", o.Members)
	}
	if o.Hop != nil {
		r.delegate(channel.Path+"*", o.Hop)
	}
	if o.AS4 != nil {
		r.post("/as4", p.asGateway(o.AS4))
	}
	return r
}

// routeMessages routes what a first hop answers.
func (p *partner) routeMessages(r *router, prefix string) {
	r.post(prefix+"/v1/to/{recipient}", p.asSender(p.send))
	r.post(prefix+"/v1/batch", p.asSender(p.sendBatch))
	r.get(prefix+"/v1/messages", p.asParty(p.list))
	r.get(prefix+"/v1/messages/*", p.asParty(p.status))
}

// routeHome routes what a last hop answers.
func (p *partner) routeHome(r *router, prefix string) {
	r.post(prefix+"/v1/mailboxes/{name}/pull", p.asReader(p.untilRevoked(p.pull)))
	r.post(prefix+"/v1/mailboxes/{name}/ack", p.asParty(p.ack))
	r.post(prefix+"/v1/mailboxes/{name}/extend", p.asParty(p.extend))
	r.get(prefix+"/v1/mailboxes/{name}/leases/{lease}/{number}", p.asReader(p.leasedBody))
	p.routeSubscriptions(r, prefix)
}

// asParty tells h who is calling.
func (p *partner) asParty(h func(x *exchange, party string) error) handler {
	return func(x *exchange) error {
		party, err := p.caller(x.request)
		if err != nil {
			return err
		}
		if !p.vouched {
			x.actAs(p.parties, party)
		}
		if err := x.enter(p.engine.Memory(), party); err != nil {
			return err
		}
		// An open node's callers often go by one name, so there they wait for a connection in turn.
		if !p.engine.IsOpen() {
			if err := x.occupyConnection(party); err != nil {
				return err
			}
		}
		return h(x, party)
	}
}

// asSender is asParty for a way in, whose refusals are counted.
func (p *partner) asSender(h func(x *exchange, party string) error) handler {
	return p.asParty(func(x *exchange, party string) error {
		err := h(x, party)
		p.engine.CountRefusal(party, err)
		return err
	})
}

// asReader is asParty for an answer with a mailbox's messages. That breaks off when the right to read them ends.
func (p *partner) asReader(h func(x *exchange, party string) error) handler {
	return p.asParty(func(x *exchange, party string) error {
		confirmCredential := x.confirmCaller
		if confirmCredential != nil {
			x.confirmCaller = func() error {
				return cmp.Or(confirmCredential(), p.engine.CheckReader(party, x.pathValue("name")))
			}
		}
		return h(x, party)
	})
}

// untilRevoked ends a long poll when a reload takes a credential from its caller, who may have used that one.
func (p *partner) untilRevoked(h func(x *exchange, party string) error) func(x *exchange, party string) error {
	return func(x *exchange, party string) error {
		defer x.endWith(p.parties.StandingOf(x.request, party))()
		return h(x, party)
	}
}

func (p *partner) caller(r *http.Request) (string, error) {
	claimed, err := envelope.Single(r.Header, envelope.From)
	if err != nil || p.vouched {
		return claimed, err
	}
	if p.engine.IsOpen() {
		if claimed == "" {
			claimed = Anonymous
		}
		return claimed, p.access.guardOpen(auth.Party, r)
	}
	party, err := p.access.identify(auth.Party, p.parties, r)
	if err != nil {
		return "", err
	}
	return party, checkClaim(envelope.From, claimed, party)
}

func checkClaim(field, claimed, party string) error {
	if claimed != "" && claimed != party {
		return hop.Errorf(hop.Forbidden, "%s names %.255q, but the caller is %q", field, claimed, party)
	}
	return nil
}
