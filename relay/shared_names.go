package relay

import (
	"maps"
	"slices"

	"github.com/relay/relay/relay/internal/settings"
)

// refuseSharedSenders keeps a pattern from letting a peer speak for one of this node's own senders. A message
// is known by its sender's name, so the two would share ids and groups, and the local one would see the other's trails.
// Spelling the name out says that they are one sender.
func (p *plan) refuseSharedSenders(at settings.Field) {
	senders := p.localSenders()
	for _, name := range slices.Sorted(maps.Keys(p.engine.Peers)) {
		patterns := p.engine.Peers[name].MaySendAs
		for _, sender := range senders {
			if patterns.Match(sender) && !slices.Contains(patterns, sender) {
				at.Key(name).Key("may_send_as").Fail("covers %q, which also sends at this node, so the two would share ids, groups and trails; "+
					"add %q to keep them apart, or %[1]q if they are one sender", sender, "!"+sender)
			}
		}
	}
}

// localSenders returns, in order, the names under which messages can come in other than from a peer.
func (p *plan) localSenders() (senders []string) {
	for name, party := range p.config.Parties {
		// A program's own parties need no credential for Node.Send.
		sendsInProgram := p.config.file == nil && len(party.MaySendTo) > 0
		if party.hasCredential() || party.AS4 != nil || sendsInProgram {
			senders = append(senders, name)
		}
	}
	for _, source := range p.config.Sources {
		senders = append(senders, source.From)
	}
	slices.Sort(senders)
	return slices.Compact(senders)
}
