package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// AS4 makes the node an AS4 gateway, at /as4 of the partner listener. Each partner is a party with an AS4Agreement.
type AS4 struct {
	// ID is this gateway's PartyId. Its type is by default urn:oasis:names:tc:ebcore:partyid-type:unregistered.
	ID AS4Value `yaml:"id"`
	// Keys all decrypt, and the first that is valid signs. Two overlap while one is replaced.
	Keys []AS4Key `yaml:"keys"`
	// Addresses gives senders and recipients, by name, their values of originalSender and finalRecipient.
	// Whoever has none goes by its name.
	Addresses map[string]AS4Value `yaml:"addresses"`
	// LargeParts is the most parts of over 1 MiB of one partner that are compressed, encrypted or
	// unpacked at once. The default is 8.
	LargeParts int `yaml:"large_parts"`
}

// An AS4Value is a value of ebMS with an optional type. A file may give the value alone.
type AS4Value struct {
	_ growing

	Value string `yaml:"value,short"`
	Type  string `yaml:"type"`
}

// An AS4Key is an RSA key with its certificate: two PEM files, or one of PKCS#12.
type AS4Key struct {
	_ growing

	Cert     string `yaml:"cert,path"`
	Key      string `yaml:"key,path"`
	PKCS12   string `yaml:"pkcs12,path"`
	Password Secret `yaml:"password"`
}

const (
	unregisteredParty = "urn:oasis:names:tc:ebcore:partyid-type:unregistered"
	defaultLargeParts = 8
	maxLargeParts     = 64
)

// as4Runtime is the transport that all of AS4 shares. No route has an empty name.
var as4Runtime = linkKey{kind: engine.AS4}

func (p *plan) planAS4(root settings.Field) {
	c, at := p.config.AS4, root.Key("as4")
	if c != nil {
		p.as4 = &as4.Settings{
			ID: c.ID.partyID(at.Key("id")), Addresses: planAddresses(at.Key("addresses"), c.Addresses), Gateways: p.gatewaysOf(c.Addresses),
			Partners: map[string]*as4.Partner{}, Routes: map[string]*as4.Route{}, MaxPayload: p.engine.MaxPayload, Log: p.log,
		}
		p.engine.Channels = map[string]string{}
		for i, key := range c.Keys {
			if pair := key.plan(at.Key("keys").Index(i)); pair != nil {
				p.as4.Keys = append(p.as4.Keys, pair)
			}
		}
		p.as4.LargeParts = cmp.Or(atMost(at.Key("large_parts"), c.LargeParts, maxLargeParts), defaultLargeParts)
		shared := &transport{}
		shared.attach = func(e *engine.Engine) error {
			shared.as4 = as4.NewRuntime(e)
			return nil
		}
		shared.run = func(ctx, calls context.Context, _ *engine.Engine) { shared.as4.Run(ctx, calls) }
		// It is made from no setting, so that no reload forgets the requests that it has seen.
		p.addTransport(as4Runtime.kind, as4Runtime.name, shared)
	}
	for _, name := range slices.Sorted(maps.Keys(p.config.Parties)) {
		agreement, at := p.config.Parties[name].AS4, root.Key("parties").Key(name).Key("as4")
		if agreement != nil && c == nil {
			at.Fail("needs the top-level key as4, with this gateway's id and keys")
		} else if agreement != nil {
			agreement.plan(p, at, name)
		}
	}
	if c != nil {
		p.refuseSharedCredentials(root.Key("parties"))
	}
}

// gateway may be called once the plan's transports are attached.
func (p *plan) gateway() as4.Gateway {
	return as4.Gateway{Settings: p.as4, Runtime: p.transports[as4Runtime].as4}
}

// as4Door reports false if the node is no gateway.
func (p *plan) as4Door() (as4.Door, bool) {
	if p.as4 == nil {
		return as4.Door{}, false
	}
	return as4.Door{Gateway: p.gateway(), Identify: p.parties.Identify}, true
}

// as4Handler returns nil if the plan has no gateway.
func (n *Node) as4Handler(p *plan) api.GatewayHandler {
	door, isGateway := p.as4Door()
	if !isGateway {
		return nil
	}
	current := func() (as4.Door, bool) { return n.plan().as4Door() }
	latest := func() (as4.Door, bool) { return n.latest.Load().as4Door() }
	return door.Handler(current, latest, n.failures)
}

func (v AS4Value) typed() ebms.Typed { return ebms.Typed{Type: v.Type, Value: v.Value} }

// plan checks a value that ebMS wants to be a URI unless it has a type.
func (v AS4Value) plan(at settings.Field) ebms.Typed {
	if v.Value == "" && v.Type != "" {
		at.Key("value").Fail("is missing")
	} else if v.Value != "" && v.Type == "" && !strings.Contains(v.Value, ":") {
		at.Warn("is not a URI and has no type, which strict gateways refuse")
	}
	return v.typed()
}

func (v AS4Value) partyID(at settings.Field) ebms.Typed {
	if !fitsEnvelope(v.Value) {
		at.Bad(v.Value, "cannot be a PartyId: %s", textRule)
	}
	if v.Type == "none" {
		return ebms.Typed{Value: v.Value}
	}
	return ebms.Typed{Type: cmp.Or(v.Type, unregisteredParty), Value: v.Value}
}

func planAddresses(at settings.Field, given map[string]AS4Value) map[string]ebms.Typed {
	addresses, owners := map[string]ebms.Typed{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		address := given[name]
		checkName(at.Key(name), name)
		if first, taken := owners[address.Value]; address.Value == "" {
			at.Key(name).Fail("is empty")
		} else if taken {
			at.Key(name).Bad(address.Value, "is already the address of %s", first)
		}
		addresses[name], owners[address.Value] = address.typed(), name
	}
	return addresses
}

// gatewaysOf returns the party to whose gateway each name's route leads, where it leads to one.
func (p *plan) gatewaysOf(addresses map[string]AS4Value) map[string]string {
	gateways := map[string]string{}
	for name := range addresses {
		if i := p.routeIndex(name); i >= 0 && p.config.Routes[i].AS4 != nil {
			route := p.config.Routes[i]
			gateways[name] = cmp.Or(route.AS4.Party, route.To)
		}
	}
	return gateways
}

// plan returns nil once it has reported a problem.
func (k AS4Key) plan(at settings.Field) *wssec.KeyPair {
	var data []byte
	switch {
	case k.PKCS12 != "" && k.Cert+k.Key == "":
		data = readFile(at.Key("pkcs12"), k.PKCS12)
	case k.PKCS12 == "" && k.Cert != "" && k.Key != "":
		if cert, key := readPEM(at.Key("cert"), k.Cert), readPEM(at.Key("key"), k.Key); cert != nil && key != nil {
			data = slices.Concat(cert, key)
		}
	default:
		at.Fail("needs either cert and key, or pkcs12")
	}
	if data == nil {
		return nil
	}
	pair, err := wssec.ParseKeyPair(data, string(k.Password))
	if err != nil {
		at.Fail("cannot be used: %v", err)
		return nil
	}
	checkAS4Certificate(at, pair.Certificate)
	return pair
}

// A Ping is what came of an AS4 test message.
type Ping struct {
	MessageID string
	// Receipted says that a valid receipt came in the response. If not, the partner took the message and,
	// by its agreement, sends the receipt to the node by callback.
	Receipted bool
	Took      time.Duration
}

// PingAS4 sends the AS4 test message to a party, as a node with this configuration would. It uses no
// journal, so it is safe beside a running node.
func (c Config) PingAS4(ctx context.Context, party string) (ping Ping, err error) {
	p := newPlan(c, zerolog.Nop())
	if err := p.err(); err != nil {
		return ping, err
	}
	if c.Parties[party].AS4 == nil {
		return ping, fmt.Errorf("there is no party %q with an as4 agreement", party)
	}
	partner := p.as4.Partners[party]
	if partner.Endpoint.URL == nil {
		return ping, errors.New("the party's agreement has no url, so only it can begin an exchange")
	}
	start := time.Now()
	ping.MessageID, ping.Receipted, err = p.as4.Ping(ctx, partner)
	ping.Took = time.Since(start)
	return ping, err
}
