package relay

import (
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay/internal/settings"
)

// A Party is a named sender or recipient, with its credentials and its agreement. Any one
// credential is enough. A party without any can still be sent to, and be the sender in Node.Send.
type Party struct {
	// Tokens are sent as a bearer token, or as the password of Basic. Two overlap while one is replaced.
	Tokens []Secret `yaml:"token"`
	// Certificates are PEM files, each with a client certificate that counts whoever signed it.
	Certificates []string `yaml:"certificate,path"`
	// Subjects are common or alternative names of client certificates that ServerTLS.ClientCA has signed.
	Subjects []string `yaml:"subject"`

	// Generation is changed when the name passes to another party. The earlier one then counts as
	// removed, even if the node never ran without it.
	Generation int `yaml:"generation"`

	// MaySendTo lists the recipients that it may send to; by default none. In a pattern, * stands
	// for any run of characters, and a leading ! excludes.
	MaySendTo []string `yaml:"may_send_to"`
	// MayRead lists, likewise, the mailboxes that it may read besides its own.
	MayRead []string `yaml:"may_read"`
	// Subscriptions limits its subscriptions, which copy what it may read.
	Subscriptions Subscriptions `yaml:"subscriptions"`

	// AS4, if set, is the P-Mode of a party that is an AS4 gateway.
	AS4 *AS4Agreement `yaml:"as4"`

	Terms
	// Overrides change its terms for some recipients. The first match wins.
	Overrides []Override `yaml:"overrides"`
}

// An Override changes a party's terms towards the recipients that match the pattern To.
type Override struct {
	_ growing

	To string `yaml:"to"`
	Terms
}

const (
	leastDefaultQuota = 1 << 30
	shortToken        = 16
)

func (p *plan) planParties(at settings.Field) {
	inherited := p.engine.Defaults
	if p.config.Defaults.Quota == nil {
		inherited.Quota = max(leastDefaultQuota, 2*p.engine.MaxPayload)
	}
	p.engine.Parties = map[string]engine.Party{}
	credentials := map[string]auth.Credentials{}
	for _, name := range slices.Sorted(maps.Keys(p.config.Parties)) {
		party, at := p.config.Parties[name], at.Key(name)
		checkName(at, name)
		agreed := party.agreement(at, inherited)
		p.subscribers[name] = party.Subscriptions.over(p.subscribers[""], at.Key("subscriptions"))
		agreed.Subscriptions = p.subscribers[name].SubscriberTerms
		p.engine.Parties[name] = agreed
		credentials[name] = p.planCredentials(at, party, p.config.TLS, "tls")
	}
	var err error
	if p.parties, err = auth.NewDirectory(credentials); err != nil && len(p.report.Problems) == 0 {
		at.Fail("%v", err)
	}
}

func (party Party) agreement(at settings.Field, inherited engine.Terms) engine.Party {
	agreed := engine.Party{
		Generation: notNegative(at.Key("generation"), party.Generation),
		MaySendTo:  planPatterns(at.Key("may_send_to"), party.MaySendTo),
		MayRead:    planPatterns(at.Key("may_read"), party.MayRead),
		Terms:      party.over(inherited, at),
	}
	for i, override := range party.Overrides {
		at := at.Key("overrides").Index(i)
		to := planPattern(at.Key("to"), override.To)
		if first := slices.IndexFunc(agreed.Overrides, func(o engine.Override) bool { return covers(o.To, to) }); first >= 0 {
			at.Key("to").Bad(override.To, "is never reached, because overrides[%d] matches first; move it above that one", first)
		}
		agreed.Overrides = append(agreed.Overrides,
			engine.Override{To: to, Terms: override.over(agreed.Terms, at), OwnQuota: override.Quota != nil})
	}
	return agreed
}

// planCredentials checks credentials against the TLS of the listener that they are shown to, which is set at tlsKey.
func (p *plan) planCredentials(at settings.Field, party Party, listener *ServerTLS, tlsKey string) auth.Credentials {
	credentials := auth.Credentials{Tokens: p.planTokens(at, party.Tokens), Subjects: party.Subjects}
	for i, path := range party.Certificates {
		here := at.Key("certificate").Index(i)
		if pinned := readPinned(here, path); pinned != nil {
			p.claim(at, here, credential{"certificate", string(pinned.Raw)})
			credentials.Certificates = append(credentials.Certificates, pinned)
			noteDates(here, pinned)
		}
	}
	for i, subject := range party.Subjects {
		here := at.Key("subject").Index(i)
		if subject == "" || strings.HasPrefix(subject, "CN=") {
			here.Bad(subject, "is not a common or alternative name, such as edi.acme.example")
		}
		p.claim(at, here, credential{"subject", subject})
	}
	// A program may serve the node's handler with TLS of its own. A file describes the listeners whole.
	report := settings.Field.Warn
	if p.config.file != nil {
		report = settings.Field.Fail
	}
	if len(party.Certificates) > 0 && listener == nil {
		report(at.Key("certificate"), "counts only where TLS is on, and %s is not set", tlsKey)
	}
	if len(party.Subjects) > 0 && (listener == nil || listener.ClientCA == "") {
		report(at.Key("subject"), "counts only where a client CA verifies it, and %s.client_ca is not set", tlsKey)
	}
	return credentials
}

// planTokens checks the list under the key "token" of owner.
func (p *plan) planTokens(owner settings.Field, secrets []Secret) []string {
	var tokens []string
	for i, secret := range secrets {
		at, token := owner.Key("token"), string(secret)
		if len(secrets) > 1 {
			at = at.Index(i)
		}
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			at.Fail("must be printable ASCII without spaces, and not empty")
		} else if len(token) < shortToken {
			at.Warn("is short enough to be guessed; use at least %d random characters", shortToken)
		}
		p.claim(owner, at, credential{"token", token})
		tokens = append(tokens, token)
	}
	return tokens
}

type credential struct{ kind, value string }

func (p *plan) claim(owner, at settings.Field, c credential) {
	if first, taken := p.credentials[c]; taken && first != owner && c.value != "" {
		at.Fail("is also a %s of %s, so the two could not be told apart", c.kind, first)
		return
	}
	p.credentials[c] = owner
}
