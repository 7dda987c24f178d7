package relay

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// An AS4Agreement is the P-Mode of a party that is an AS4 gateway. It holds in both directions, and its
// defaults are those of eDelivery AS4 1.15: signed, encrypted, compressed, with the receipt in the response.
type AS4Agreement struct {
	// ID is the partner's PartyId, with the same default type as AS4.ID.
	ID AS4Value `yaml:"id"`
	// Certificates may all sign. Two overlap while one is replaced.
	Certificates []string `yaml:"certificate,path"`
	// EncryptFor are the certificates of which the first that is valid is encrypted for. The default is Certificates.
	EncryptFor []string `yaml:"encrypt_for,path"`

	// URL is the partner's endpoint. One that only pushes and pulls needs none. It, and the fields
	// down to Timeout, are as in WebhookLink.
	URL     Secret            `yaml:"url"`
	Headers map[string]Secret `yaml:"headers"`
	TLS     *ClientTLS        `yaml:"tls"`
	Proxy   Secret            `yaml:"proxy"`
	// Concurrency is by default 8, and Timeout 2 minutes.
	Concurrency int           `yaml:"concurrency"`
	Timeout     time.Duration `yaml:"timeout"`

	// Agreement, if set, is the AgreementRef of every message.
	Agreement AS4Value `yaml:"agreement"`
	// Role is the partner's and OwnRole this node's, in every message. By default they are the initiator and
	// the responder of ebMS, and the partner may use any.
	Role    string `yaml:"role"`
	OwnRole string `yaml:"own_role"`
	// Services and Actions are patterns of what the partner may send; by default anything.
	Services []string `yaml:"services"`
	Actions  []string `yaml:"actions"`
	// DeliverTo is the recipient of the partner's messages. By default that is their finalRecipient.
	DeliverTo string `yaml:"deliver_to"`
	// Pull lists the partner's channels that this node reads.
	Pull []AS4Pull `yaml:"pull"`

	// Sign, Encrypt and Compress are true by default. Without Sign, the partner's requests need Password, or
	// else the party's HTTP credentials.
	Sign     *bool `yaml:"sign"`
	Encrypt  *bool `yaml:"encrypt"`
	Compress *bool `yaml:"compress"`
	// KeyReference is how this node's messages name a certificate: "token" (the default), "key-id" or "issuer-serial".
	KeyReference string `yaml:"key_reference"`
	// Username and Password are in a UsernameToken of each pull request, and of each request that is not signed.
	Username string `yaml:"username"`
	Password Secret `yaml:"password"`
	// SharedCredentials allows another party to have this one's signing key or password, and so to act as this one.
	// It is for a provider whose gateway serves several parties.
	SharedCredentials bool `yaml:"shared_credentials"`

	// Receipt is how the receipt of a push travels: "response" (the default) or "callback".
	Receipt string `yaml:"receipt"`
	// WrapReceipts sends the receipts of unsigned messages in the form that phase4 expects.
	WrapReceipts bool `yaml:"wrap_receipts"`
	// ResendAfter is how long a receipt by callback, or for a pulled message, is waited for. The default is 5 minutes.
	ResendAfter time.Duration `yaml:"resend_after"`
	// OverdueAfter is when a message that still has no receipt is reported. The default is 1 hour; zero is never.
	OverdueAfter *time.Duration `yaml:"overdue_after"`
	// KeepReceipts is how long signed receipts are kept. The default is 365 days; zero keeps none.
	KeepReceipts *time.Duration `yaml:"keep_receipts"`
}

// An AS4Pull is a partner's channel. A file may give the channel alone.
type AS4Pull struct {
	_ growing

	// Channel is an MPC, or "default".
	Channel string `yaml:"channel,short"`
	// Every is the pause after the channel was found empty. The default is 10 seconds.
	Every time.Duration `yaml:"every"`
}

const (
	defaultAS4Concurrency = 8
	defaultAS4Timeout     = 2 * time.Minute
	defaultResendAfter    = 5 * time.Minute
	defaultOverdueAfter   = time.Hour
	defaultKeepReceipts   = 365 * 24 * time.Hour
	defaultPullPause      = 10 * time.Second
)

var keyReferences = map[string]wssec.KeyReference{"token": wssec.BinaryToken, "key-id": wssec.SubjectKeyID, "issuer-serial": wssec.IssuerSerial}

func (a *AS4Agreement) plan(p *plan, at settings.Field, name string) {
	on := func(set *bool) bool { return set == nil || *set }
	partner := &as4.Partner{
		Name: name, ID: a.ID.partyID(at.Key("id")), Role: a.Role, OwnRole: a.OwnRole, Agreement: a.Agreement.plan(at.Key("agreement")),
		Services: planPatterns(at.Key("services"), a.Services), Actions: planPatterns(at.Key("actions"), a.Actions), DeliverTo: a.DeliverTo,
		Sign: on(a.Sign), Encrypt: on(a.Encrypt), Compress: on(a.Compress),
		KeyReference: keyReferences[at.Key("key_reference").OneOf(a.KeyReference, "token", "key-id", "issuer-serial")],
		Username:     a.Username, Password: string(a.Password),
		Callback:     at.Key("receipt").OneOf(a.Receipt, "response", "callback") == "callback",
		WrapReceipts: a.WrapReceipts,
		ResendAfter:  cmp.Or(notNegative(at.Key("resend_after"), a.ResendAfter), defaultResendAfter),
		KeepReceipts: inherit(at.Key("keep_receipts"), a.KeepReceipts, defaultKeepReceipts),
	}
	refuseEmptyList(at.Key("services"), a.Services)
	refuseEmptyList(at.Key("actions"), a.Actions)
	refuseEmptyList(at.Key("encrypt_for"), a.EncryptFor)
	for _, other := range p.as4.Partners {
		if other.ID == partner.ID {
			at.Key("id").Bad(a.ID.Value, "is already the id of the party %s", other.Name)
		}
	}
	p.as4.Partners[name] = partner
	a.planSecurity(p, at, partner)
	if partner.Sign {
		party := p.engine.Parties[name]
		party.KeepReceipts = &partner.KeepReceipts
		p.engine.Parties[name] = party
	}
	inherit(at.Key("overdue_after"), a.OverdueAfter, 0)
	if a.DeliverTo != "" && !p.engine.Parties[name].MaySendTo.Match(a.DeliverTo) {
		at.Key("deliver_to").Bad(a.DeliverTo, "is not among the party's may_send_to")
	}
	if a.URL != "" {
		concurrency, timeout := cmp.Or(a.Concurrency, defaultAS4Concurrency), cmp.Or(a.Timeout, defaultAS4Timeout)
		partner.Endpoint = receiver{a.URL, a.Headers, a.TLS, a.Proxy, concurrency, timeout}.plan(at)
	} else if partner.Callback || len(a.Pull) > 0 {
		at.Key("url").Fail("is missing, and callbacks and pull requests need it")
	}
	for i, pull := range a.Pull {
		pull.plan(p, at.Key("pull").Index(i), partner, i)
	}
}

func (a *AS4Agreement) planSecurity(p *plan, at settings.Field, partner *as4.Partner) {
	partner.Signers = readAS4Certificates(at.Key("certificate"), a.Certificates)
	if partner.Recipients = partner.Signers; len(a.EncryptFor) > 0 {
		partner.Recipients = readAS4Certificates(at.Key("encrypt_for"), a.EncryptFor)
	}
	party := p.config.Parties[partner.Name]
	mustCall := len(party.MaySendTo) > 0 && len(a.Pull) == 0 || partner.Callback || p.hasChannel(partner.Name)
	switch {
	case len(a.Certificates) == 0 && (partner.Sign || partner.Encrypt && len(a.EncryptFor) == 0):
		at.Key("certificate").Fail("is missing; only with sign and encrypt set to false can a partner do without")
	case (partner.Sign || partner.Encrypt) && len(p.config.AS4.Keys) == 0:
		at.Fail("signs or encrypts, so as4.keys needs this gateway's key")
	case (a.Username == "") != (a.Password == ""):
		at.Fail("needs both username and password, or neither")
	case !partner.Sign && a.Password == "" && !party.hasCredential() && mustCall:
		at.Key("sign").Warn("is false, and the party has no password, token or client certificate, so none of its requests will be accepted")
	}
}

// hasChannel reports whether a route keeps messages for a party to pull.
func (p *plan) hasChannel(party string) bool {
	return slices.ContainsFunc(p.config.Routes, func(r Route) bool {
		return r.AS4 != nil && r.AS4.Channel != "" && cmp.Or(r.AS4.Party, r.To) == party
	})
}

func readAS4Certificates(at settings.Field, paths []string) (certificates []*x509.Certificate) {
	for i, path := range paths {
		if pinned := readPinned(at.Index(i), path); pinned != nil {
			checkAS4Certificate(at.Index(i), pinned)
			certificates = append(certificates, pinned)
		}
	}
	return certificates
}

// checkAS4Certificate only warns of its dates, since one of two in a rollover is often out of them.
func checkAS4Certificate(at settings.Field, certificate *x509.Certificate) {
	if err := wssec.CheckCertificate(certificate, time.Now()); errors.Is(err, wssec.ErrNotAllowed) {
		at.Fail("cannot be used: %v", err)
	}
	noteDates(at, certificate)
}

// readFile returns nil once it has reported a problem.
func readFile(at settings.Field, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		at.Bad(path, "cannot be read: %v", errors.Unwrap(err))
	}
	return data
}

func planChannel(at settings.Field, channel string) string {
	if channel == "default" {
		return ebms.DefaultMPC
	}
	if !fitsEnvelope(channel) {
		at.Bad(channel, "cannot be a channel: %s", textRule)
	}
	return channel
}

// plan makes the pull a source, which is shown and paused like any other.
func (s AS4Pull) plan(p *plan, at settings.Field, partner *as4.Partner, index int) {
	pull := as4.Pull{Partner: partner, Channel: planChannel(at, s.Channel), Every: cmp.Or(notNegative(at.Key("every"), s.Every), defaultPullPause)}
	name := "as4:" + partner.Name
	if index > 0 {
		name += ":" + strconv.Itoa(index+1)
	}
	channel := partner.Name + "\x00" + pull.Channel
	if _, taken := p.engine.Sources[name]; taken {
		at.Fail("would be the source %s, as a pull of another party is; rename one of the parties", name)
	} else if slices.Contains(slices.Collect(maps.Values(p.engine.Channels)), channel) {
		at.Bad(s.Channel, "is listed twice")
	}
	p.engine.Sources[name], p.engine.Channels[name] = nil, channel
	run := func(ctx, calls context.Context, e *engine.Engine) {
		p.gateway().RunPull(ctx, calls, pull, e.Control(engine.Source, name))
	}
	c := p.config
	p.addTransport(engine.Source, name, &transport{run: run}, c.AS4, c.Parties[partner.Name].AS4, c.Routes, c.MaxPayload)
}
