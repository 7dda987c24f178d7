package relay

import (
	"maps"
	"slices"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay/internal/settings"
)

// Terms do not travel with a message. This file names those of a party that belong at another hop.

// refuseLastHopTerms is for terms about numbers, where all the recipients that fit to are behind peers.
// A configuration does not tell a node from a program, so numbers for a program go by the defaults.
func (p *plan) refuseLastHopTerms(at settings.Field, name string, to pattern.Pattern, t Terms) {
	var toPeer, mayApply bool
	for _, recipients := range p.recipientsOf(name) {
		routes, allRouted := p.routesTo(recipients, to)
		// A recipient without a route may be a topic, for which this node is the last hop.
		mayApply = mayApply || !allRouted
		for _, route := range routes {
			if route.Kind != engine.PeerLink {
				return
			}
			toPeer = true
		}
	}
	keys := keysSet{
		"max_waiting": t.MaxWaiting != nil, "gap_timeout": t.GapTimeout != nil, "skip_gaps": t.SkipGaps != nil,
		"group_idle": t.GroupIdle != nil, "group_remember": t.GroupRemember != nil,
	}
	const why = "on messages for another node, and all their routes lead to peers; set it for this party at the last hop or, if the peer is a program, in defaults"
	switch {
	case !toPeer:
	case mayApply:
		warnOfNoEffect(at, why, keys)
	default:
		noEffect(at, why, keys)
	}
}

// warnOfFirstHopTerms is for a party whose messages can only come through a peer. It does not refuse,
// so that taking a party's credential away needs no other edit.
func (p *plan) warnOfFirstHopTerms(at settings.Field, name string, t Terms) {
	party := p.config.Parties[name]
	if p.config.file == nil || party.hasCredential() || party.AS4 != nil || p.isSourceSender(name) {
		return
	}
	speaksForIt := func(far engine.Peer) bool { return far.MaySendAs.Match(name) }
	if !slices.ContainsFunc(slices.Collect(maps.Values(p.engine.Peers)), speaksForIt) {
		return
	}
	warnOfNoEffect(at, "on what comes through a peer, and the party cannot send in another way; set it at the first hop", keysSet{
		"idempotent": t.Idempotent != "", "duplicates": t.Duplicates != "", "quota": t.Quota != nil, "group": t.Group != nil,
		"extract": t.Extract != nil, "wait": t.Wait != "", "receipt_timeout": t.ReceiptTimeout != nil,
		"notify_failure": t.NotifyFailure != nil, "notify_delivery": t.NotifyDelivery != nil,
	})
}

func warnOfNoEffect(at settings.Field, why string, keys keysSet) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if keys[key] {
			at.Key(key).Warn("has no effect %s", why)
		}
	}
}
