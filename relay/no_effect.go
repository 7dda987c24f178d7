package relay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/ordering"
	"github.com/relay/relay/relay/internal/settings"
)

// refuseIgnored refuses the settings that other settings would keep from having any effect, since whoever
// wrote one believes that it holds. What is only not used yet, such as defaults without a party, passes.
// It comes last in a plan.
func (p *plan) refuseIgnored(at settings.Field) {
	c := p.config
	for i, route := range c.Routes {
		p.refuseIgnoredInRoute(at.Key("routes").Index(i), route)
	}
	if p.createsNoTopics() {
		noEffect(at.Key("kafka"), "while create_topics is false", keysSet{"replication": c.Kafka.Replication != 0})
		for name, far := range c.Peers {
			noEffect(at.Key("peers").Key(name).Key("kafka"), whileNotCreating, keysSet{"partitions": far.Kafka != nil && far.Kafka.Partitions != 0})
		}
	}
	p.refuseIgnoredClientCAs(at)
	p.refuseIgnoredTerms(at)
	p.refuseIgnoredRights(at)
	if c.AS4 != nil {
		for i, key := range c.AS4.Keys {
			noEffect(at.Key("as4").Key("keys").Index(i), "without pkcs12", keysSet{"password": key.Password != "" && key.PKCS12 == ""})
		}
	}
	for name, party := range c.Parties {
		if party.AS4 != nil {
			p.refuseIgnoredInAgreement(at.Key("parties").Key(name).Key("as4"), name, party.AS4)
		}
	}
}

// keysSet says for each key whether it is set.
type keysSet map[string]bool

func noEffect(at settings.Field, why string, keys keysSet) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if keys[key] {
			at.Key(key).Fail("has no effect %s", why)
		}
	}
}

// refuseEmpty is for a key whose absence switches a protection off. A file that has the key and no
// value most likely comes from a template that lacked one.
func (p *plan) refuseEmpty(at settings.Field, secrets []Secret, consequence string) {
	if p.config.file != nil && secrets != nil && len(secrets) == 0 {
		at.Fail("has no value, so %s; give one, or leave the key out", consequence)
	}
}

const whileNotCreating = "while kafka.create_topics is false"

func (p *plan) createsNoTopics() bool { return p.kafka != nil && p.kafka.NeverCreate }

func (p *plan) refuseIgnoredInRoute(at settings.Field, route Route) {
	retry := route.Retry
	switch {
	case route.Kafka != nil:
		noEffect(at.Key("retry"), "on a kafka route, which tries for ever and takes only probe", keysSet{
			"attempts": retry.Attempts != 0, "for": retry.For != nil && *retry.For != 0,
			"interval": retry.Interval != 0, "backoff": retry.Backoff != 0, "max_interval": retry.MaxInterval != 0,
		})
		noEffect(at.Key("kafka"), whileNotCreating, keysSet{"partitions": route.Kafka.Partitions != 0 && p.createsNoTopics()})
	case route.Mailbox != nil, route.AS4 != nil && route.AS4.Channel != "":
		noEffect(at.Key("retry"), "where the recipient pulls, since the node then calls nobody", keysSet{"probe": retry.Probe != 0})
	case route.Peer != "":
		noEffect(at, "on a route to a peer, whose queue has the peer's name", keysSet{"name": route.Name != ""})
	}
	if c := route.Convert; c != nil && !c.Gunzip && !c.UTF8 {
		noEffect(at.Key("convert"), "without gunzip or utf8", keysSet{"max_size": c.MaxSize != 0})
	}
}

// refuseIgnoredClientCAs keeps anyone from believing that an authority alone makes a listener ask for certificates.
func (p *plan) refuseIgnoredClientCAs(at settings.Field) {
	c := p.config
	var ofParties, ofPeers bool
	for _, party := range c.Parties {
		ofParties = ofParties || len(party.Subjects) > 0
	}
	for _, far := range c.Peers {
		ofPeers = ofPeers || len(far.Subjects) > 0
	}
	const why = "while none of this listener's callers has a subject, which is all that it vouches for"
	if c.TLS != nil && !ofParties && (!ofPeers || c.Hop != nil) {
		noEffect(at.Key("tls"), why, keysSet{"client_ca": c.TLS.ClientCA != ""})
	}
	if c.Hop != nil && c.Hop.TLS != nil && !ofPeers {
		noEffect(at.Key("hop").Key("tls"), why, keysSet{"client_ca": c.Hop.TLS.ClientCA != ""})
	}
}

// refuseIgnoredRights is for rights that could never be used, or never be withheld.
// An empty webhook_hosts passes, so that taking a party's webhooks away needs no other edit.
func (p *plan) refuseIgnoredRights(at settings.Field) {
	defaults := p.config.Subscriptions
	anyHosts := defaults.WebhookHosts != nil
	for name, party := range p.config.Parties {
		at, own := at.Key("parties").Key(name), party.Subscriptions
		anyHosts = anyHosts || own.WebhookHosts != nil
		own.refuseIgnoredNetworks(at.Key("subscriptions"), own.WebhookHosts != nil || defaults.WebhookHosts != nil)
		p.warnOfIgnoredTopics(at.Key("subscriptions"), own)
		p.refuseIgnoredRecipients(at, name)
		if i := slices.Index(party.MayRead, "!"+name); i >= 0 {
			at.Key("may_read").Index(i).Fail("has no effect, since a party may always read its own mailbox")
		}
		for i, text := range own.Mailboxes {
			mailboxes := pattern.Pattern(text)
			if !strings.HasPrefix(text, "!") && !mailboxes.Match(name) && !p.engine.Parties[name].MayRead.Meets(mailboxes) {
				at.Key("subscriptions").Key("mailboxes").Index(i).Bad(text, "is outside may_read, so it has no effect")
			}
		}
	}
	defaults.refuseIgnoredNetworks(at.Key("subscriptions"), anyHosts)
	p.warnOfIgnoredTopics(at.Key("subscriptions"), defaults)
}

// warnOfIgnoredTopics only warns, since such a right protects nothing, and nodes without Kafka have run with it.
func (p *plan) warnOfIgnoredTopics(at settings.Field, s Subscriptions) {
	if len(s.Topics) > 0 && p.kafka == nil {
		at.Key("topics").Warn("has no effect without kafka")
	}
}

// refuseIgnoredRecipients is for a party of a file that sends only through sources, if its may_send_to
// seems to keep a record's header from naming a recipient. Only the source's own list does that.
func (p *plan) refuseIgnoredRecipients(at settings.Field, name string) {
	party, own := p.config.Parties[name], p.engine.Parties[name].MaySendTo
	if p.config.file == nil || party.hasCredential() || party.AS4 != nil || len(own) == 0 {
		return
	}
	for i, s := range p.config.Sources {
		if s.From == name && s.To.Header != "" && !isWithin(p.sourceRecipients(s), own) {
			at.Key("may_send_to").Fail("has no effect on sources[%d], whose own may_send_to allows more, and the party has no credential to send in another way", i)
			return
		}
	}
}

// isWithin reports whether outer takes every name that inner takes.
func isWithin(inner, outer pattern.List) bool {
	for _, text := range inner {
		if strings.HasPrefix(text, "!") {
			continue
		}
		for _, name := range outer.Samples(pattern.Pattern(text)) {
			if inner.Match(name) && !outer.Match(name) {
				return false
			}
		}
	}
	return true
}

func (s Subscriptions) refuseIgnoredNetworks(at settings.Field, hasHosts bool) {
	noEffect(at, "without webhook_hosts", keysSet{"networks": len(s.Networks) > 0 && !hasHosts})
}

// refuseUnreachedOverrides is for a misspelt recipient, which would get the party's other terms.
// A party without may_send_to passes, so that taking all its rights away needs no other edit.
func (p *plan) refuseUnreachedOverrides(at settings.Field, name string) {
	reached := p.recipientsOf(name)
	for i, override := range p.engine.Parties[name].Overrides {
		meets := func(recipients pattern.List) bool { return recipients.Meets(override.To) }
		if override.To != "" && !slices.ContainsFunc(reached, meets) {
			at.Key("overrides").Index(i).Key("to").Bad(string(override.To), "is outside may_send_to, so the override has no effect")
		}
	}
}

// recipientsOf returns all to whom a party's messages can go: from itself, a source or a peer, or as a reply.
func (p *plan) recipientsOf(name string) (reached []pattern.List) {
	allow := func(senders, recipients pattern.List) {
		if senders.Match(name) {
			reached = append(reached, recipients)
		}
		if recipients.Match(name) {
			reached = append(reached, senders)
		}
	}
	for sender, party := range p.engine.Parties {
		allow(pattern.List{sender}, party.MaySendTo)
	}
	for _, far := range p.engine.Peers {
		allow(far.MaySendAs, far.MaySendTo)
	}
	for _, s := range p.config.Sources {
		allow(pattern.List{s.From}, p.engine.Sources[cmp.Or(s.Name, s.Kafka.Topic)])
	}
	return reached
}

func (p *plan) refuseIgnoredTerms(at settings.Field) {
	all := []engine.Terms{p.engine.Defaults}
	for name, party := range p.config.Parties {
		at, agreed := at.Key("parties").Key(name), p.engine.Parties[name]
		own := []engine.Terms{agreed.Terms}
		bypassesExtract := p.isSourceSender(name) || party.AS4 != nil
		for i, override := range party.Overrides {
			at := at.Key("overrides").Index(i)
			override.refuseIgnored(at, agreed.Overrides[i].Terms)
			override.refuseCancelledGroup(at, bypassesExtract, agreed.Overrides[i].Terms)
			p.refuseHTTPTerms(at, name, override.Terms)
			p.refuseLastHopTerms(at, name, agreed.Overrides[i].To, override.Terms)
			p.warnOfFirstHopTerms(at, name, override.Terms)
			own = append(own, agreed.Overrides[i].Terms)
		}
		if len(party.Overrides) > 0 && len(party.MaySendTo) > 0 {
			p.refuseUnreachedOverrides(at, name)
		}
		party.refuseIgnored(at, own...)
		party.refuseCancelledGroup(at, bypassesExtract, own...)
		p.refuseHTTPTerms(at, name, party.Terms)
		p.refuseLastHopTerms(at, name, "*", party.Terms)
		p.warnOfFirstHopTerms(at, name, party.Terms)
		all = append(all, own...)
	}
	p.config.Defaults.refuseIgnored(at.Key("defaults"), all...)
	p.config.Defaults.refuseCancelledGroup(at.Key("defaults"), len(p.config.Sources) > 0 || p.config.AS4 != nil, all...)
}

// refuseIgnored takes the terms in force at t's level and at those below it. An effect in one is enough.
func (t Terms) refuseIgnored(at settings.Field, inForce ...engine.Terms) {
	var gapsTimeOut, mayRepeat, remembersLonger bool
	for _, terms := range inForce {
		gapsTimeOut = gapsTimeOut || terms.Sequencing.GapTimeout > 0
		mayRepeat = mayRepeat || terms.Idempotent != ordering.Never
		remembersLonger = remembersLonger || terms.Sequencing.Remember >= terms.Window.Time
	}
	noEffect(at, "while gap_timeout is 0", keysSet{"skip_gaps": t.SkipGaps != nil && *t.SkipGaps && !gapsTimeOut})
	noEffect(at, "while idempotent is false", keysSet{"duplicates": strings.EqualFold(t.Duplicates, "flag") && !mayRepeat})
	noEffect(at, "below duplicate_window", keysSet{"group_remember": t.GroupRemember != nil && !remembersLonger})
}

// refuseCancelledGroup is for a group that no message would get, since extract either finds another or refuses the message.
// bypassesExtract says that some come from a source or over AS4, where extract does not apply.
func (t Terms) refuseCancelledGroup(at settings.Field, bypassesExtract bool, inForce ...engine.Terms) {
	if t.Group == nil || *t.Group == "" || bypassesExtract {
		return
	}
	applies := func(terms engine.Terms) bool { return terms.Group == *t.Group && terms.Extract.Group == "" }
	if !slices.ContainsFunc(inForce, applies) {
		at.Key("group").Fail("has no effect while extract.group is set; delete it, or give this level an extract without group")
	}
}

// refuseHTTPTerms is for a party of a file whose messages can only come from a source or over AS4.
// A program's own parties may also come through Node.Send.
func (p *plan) refuseHTTPTerms(at settings.Field, name string, t Terms) {
	party := p.config.Parties[name]
	if p.config.file == nil || party.hasCredential() || !p.isSourceSender(name) && party.AS4 == nil {
		return
	}
	noEffect(at, "on what comes from a source or over AS4, and the party has no credential to send in another way", keysSet{
		"extract": t.Extract != nil,
		"wait":    t.Wait != "" && !strings.EqualFold(t.Wait, string(engine.WaitStored)) && party.AS4 == nil,
	})
}

func (p Party) hasCredential() bool { return len(p.Tokens)+len(p.Certificates)+len(p.Subjects) > 0 }

func (p *plan) refuseIgnoredInAgreement(at settings.Field, name string, a *AS4Agreement) {
	if p.as4 == nil {
		return
	}
	partner := p.as4.Partners[name]
	pulls := p.hasChannel(name)
	if a.URL == "" {
		noEffect(at, "without url", keysSet{
			"headers": len(a.Headers) > 0, "tls": a.TLS != nil, "proxy": a.Proxy != "", "concurrency": a.Concurrency != 0, "timeout": a.Timeout != 0,
		})
	}
	if !partner.Encrypt {
		noEffect(at, "while encrypt is false", keysSet{"encrypt_for": len(a.EncryptFor) > 0})
	}
	if partner.Sign {
		noEffect(at, "while sign is true: it is for the receipts of unsigned messages", keysSet{"wrap_receipts": a.WrapReceipts})
		noEffect(at, "while sign is true and neither side pulls", keysSet{"password": a.Password != "" && a.Username != "" && !pulls && len(a.Pull) == 0})
	} else {
		noEffect(at, "while sign is false", keysSet{
			"key_reference": a.KeyReference != "" && !partner.Encrypt,
			"keep_receipts": a.KeepReceipts != nil && *a.KeepReceipts != 0,
		})
		noEffect(at, "while sign is false and nothing is encrypted for it", keysSet{
			"certificate": len(a.Certificates) > 0 && (!partner.Encrypt || len(a.EncryptFor) > 0),
		})
	}
	if !partner.Callback && !pulls {
		noEffect(at, "unless receipt is callback, or the partner pulls from a route", keysSet{"resend_after": a.ResendAfter != 0})
	}
}

// refuseZeros takes the paths at which a file says 0 for a setting whose field takes zero for "not set".
func refuseZeros(paths []string) (problems []settings.Problem) {
	for _, path := range paths {
		// For these the default is no limit, which is what 0 says.
		if !strings.HasSuffix(path, ".attempts") && !strings.HasSuffix(path, ".quota") {
			problems = append(problems, settings.Problem{Path: path, Text: "cannot be 0; give more, or leave the key out for the default"})
		}
	}
	return problems
}
