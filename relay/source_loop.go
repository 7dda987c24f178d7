package relay

import (
	"cmp"
	"slices"
	"strings"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay/internal/settings"
)

// refuseLoops refuses a source that would read its own messages, also by way of other sources.
// Each round would give them new ids, and count their hops afresh.
func (p *plan) refuseLoops(at settings.Field) {
	sources := p.config.Sources
	for first, s := range sources {
		reached := []int{first}
		for n := 0; n < len(reached); n++ {
			// Such a source ends every loop, so it is refused only if all that it reads goes straight back.
			if p.dropsOwnMessages(s) && (n > 0 || s.To.Header != "") {
				break
			}
			recipients := p.sourceRecipients(sources[reached[n]])
			if route := p.routeInto(s.Kafka.Topic, recipients); route >= 0 && s.Kafka.Topic != "" {
				at.Index(first).Key("to").Fail("can lead by routes[%d] back to the topic that it reads, so a record would go round for ever", route)
				break
			}
			for i, next := range sources {
				if !slices.Contains(reached, i) && p.routeInto(next.Kafka.Topic, recipients) >= 0 {
					reached = append(reached, i)
				}
			}
		}
	}
}

// dropsOwnMessages reports whether a source takes a message that comes round to it for a repeat.
func (p *plan) dropsOwnMessages(s Source) bool {
	letsRepeatsIn := func(t engine.Terms) bool { return t.FlagDuplicates || t.Window.Time == 0 || t.Window.Count > 0 }
	return strings.EqualFold(s.ID.Header, "relay-id") && !slices.ContainsFunc(p.allTermsOf(s.From), letsRepeatsIn)
}

func (p *plan) sourceRecipients(s Source) pattern.List {
	if s.To.Header == "" {
		return pattern.List{s.To.Name}
	}
	return p.engine.Sources[cmp.Or(s.Name, s.Kafka.Topic)]
}

// refuseNoticeLoops refuses a source that would read the notices about its own messages, also by way of other
// sources. Each would bring a further notice with a new id, so no source could drop it as a repeat.
func (p *plan) refuseNoticeLoops(at settings.Field) {
	for i, s := range p.config.Sources {
		if s.Kafka.Topic == "" || !p.wantsNotices(s.From) {
			continue
		}
		if route := p.routeThroughSources(s.Kafka.Topic, s.From); route >= 0 {
			at.Index(i).Key("from").Fail("gets notices that can lead by routes[%d] back to the topic that the source reads, so they would go round for ever; "+
				"give its route another topic", route)
		}
	}
}

// routeThroughSources is routeInto for a message to one recipient, and for all that sources make of it.
func (p *plan) routeThroughSources(topic, recipient string) int {
	pending, reached := []pattern.List{{recipient}}, map[int]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		if route := p.routeInto(topic, pending[0]); route >= 0 {
			return route
		}
		for i, s := range p.config.Sources {
			if reached[i] || p.routeInto(s.Kafka.Topic, pending[0]) < 0 {
				continue
			}
			reached[i] = true
			pending = append(pending, p.sourceRecipients(s))
			if p.wantsNotices(s.From) {
				pending = append(pending, pattern.List{s.From})
			}
		}
	}
	return -1
}

func (p *plan) wantsNotices(sender string) bool {
	return slices.ContainsFunc(p.allTermsOf(sender), func(t engine.Terms) bool { return t.NotifyDelivery || t.NotifyFailure })
}

// allTermsOf returns a sender's own terms and those of its overrides.
func (p *plan) allTermsOf(sender string) []engine.Terms {
	party, known := p.engine.Parties[sender]
	if !known {
		return []engine.Terms{p.engine.Defaults}
	}
	all := []engine.Terms{party.Terms}
	for _, override := range party.Overrides {
		all = append(all, override.Terms)
	}
	return all
}
