package relay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// An AS4Link sends each message to a party's AS4 gateway, or keeps it for that gateway to pull.
type AS4Link struct {
	_ growing

	// Party has the AS4Agreement. The default is the route's To.
	Party string `yaml:"party"`
	// Service and Action are given to messages that name none. The default service is that of AS4, and the
	// default action is the message's type, or else that of AS4.
	Service AS4Value `yaml:"service"`
	Action  string   `yaml:"action"`
	// Channel, if set, is the MPC from which the party pulls the route's messages, or "default".
	Channel string `yaml:"channel"`
}

func (l *AS4Link) plan(p *plan, at settings.Field, route *engine.Route) {
	name := cmp.Or(l.Party, string(route.To))
	agreement := p.config.Parties[name].AS4
	if agreement == nil {
		at.Key("party").Bad(name, "is not a party with an as4 agreement")
		return
	}
	if p.as4 == nil {
		return // the agreement has reported it
	}
	link := &as4.Route{Name: route.Name, Partner: p.as4.Partners[name], Service: l.Service.plan(at.Key("service")), Action: l.Action}
	switch link.Service.Value {
	case "":
		link.Service.Value = ebms.DefaultService
	case ebms.TestService:
		at.Key("service").Fail("is the test service, whose messages no gateway delivers")
	}
	if l.Channel != "" {
		link.Channel = planChannel(at.Key("channel"), l.Channel)
		for _, other := range p.as4.Routes {
			if other.Channel == link.Channel {
				at.Key("channel").Bad(l.Channel, "is already the channel of the route %s", other.Name)
			}
		}
	} else if agreement.URL == "" {
		at.Fail("needs a channel from which %s pulls, or a url in its agreement", name)
	}
	p.as4.Routes[route.Name] = link
	route.Party, route.FinalRecipients = name, p.as4.FinalRecipients
	route.SenderOf = link.Partner.SenderOf

	after := *cmp.Or(agreement.OverdueAfter, new(defaultOverdueAfter))
	route.Overdue = engine.Overdue{After: after, Reason: fmt.Sprintf("%s %s: none has come within %s", ebms.MissingReceipt, ebms.MissingReceipt.Name(), after)}
	t := &transport{admit: func(e *hop.Envelope) error { return p.as4.Admit(link, e) }}
	t.run = func(ctx, calls context.Context, e *engine.Engine) {
		if !link.Pulled() {
			courier := p.gateway().Courier(ctx, link)
			defer courier.Close()
			e.RunCourierWithin(ctx, calls, engine.AS4, link.Name, courier, p.gateway().PushSlots(link.Partner))
		}
	}
	p.addTransport(engine.AS4, route.Name, t, l, name, agreement, p.config.AS4, p.as4.Gateways, p.config.MaxPayload, route.Retry)
}
