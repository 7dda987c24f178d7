package relay

import (
	"slices"
	"strings"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
)

// routesTo returns the routes that the recipients can take who fit both the list and within, and whether
// all of those have a route. Where patterns overlap in part, it may return a route too many.
func (p *plan) routesTo(recipients pattern.List, within pattern.Pattern) (routes []engine.Route, allRouted bool) {
	exclusions := slices.DeleteFunc(slices.Clone(recipients), func(text string) bool { return !strings.HasPrefix(text, "!") })
	allRouted = true
	for _, text := range recipients {
		some := append(pattern.List{text}, exclusions...)
		if !some.Meets(within) {
			continue
		}
		routed := false
		for _, route := range p.engine.Routes {
			if some.Meets(route.To) && (pattern.List{string(within)}).Meets(route.To) {
				routes = append(routes, route)
			}
			routed = covers(route.To, pattern.Pattern(text)) || covers(route.To, within)
			if routed {
				break
			}
		}
		allRouted = allRouted && routed
	}
	return routes, allRouted
}

// routeInto returns the index of a route by which one of the recipients leads to a Kafka topic, or -1.
func (p *plan) routeInto(topic string, recipients pattern.List) int {
	reached, _ := p.routesTo(recipients, "*")
	own := slices.IndexFunc(p.engine.Routes, func(r engine.Route) bool { return r.To.Match(topic) })
	for i, route := range p.engine.Routes {
		link := p.config.Routes[i].Kafka
		if link == nil {
			continue
		}
		byName := link.Topic == "" && i == own && recipients.Match(topic) && !slices.Contains(route.Barred, topic)
		bySetting := link.Topic == topic && slices.ContainsFunc(reached, func(r engine.Route) bool { return r.To == route.To })
		if byName || bySetting {
			return i
		}
	}
	return -1
}
