package engine

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// A route can lead any name to a party's gateway. It goes when the party does, so only the journal
// can then say which messages were waiting for that party.

// gatewaysFollowed is the checkpoint that holds the pastRoutes which the stored messages agree with.
const gatewaysFollowed = "engine/gateways"

// A pastRoute is what is kept of a route. The JSON names are a disk format.
type pastRoute struct {
	To pattern.Pattern `json:"to"`
	// Party and Queue are empty unless it leads to a party's gateway.
	Party string      `json:"party,omitempty"`
	Queue store.Queue `json:"queue,omitempty"`
}

// gatewayRoutes encodes the routes up to the last that leads to a gateway, since the first match counts.
func (r *rules) gatewayRoutes() []byte {
	routes := make([]pastRoute, len(r.Routes))
	end := 0
	for i, route := range r.Routes {
		routes[i].To = route.To
		if route.Party != "" {
			routes[i].Party, routes[i].Queue = route.Party, route.queue("")
			end = i + 1
		}
	}
	if end == 0 {
		return nil
	}
	encoded, _ := json.Marshal(routes[:end]) // text cannot fail
	return encoded
}

// findRemovedGateways keeps the earlier routes at hand, if one of them led to a party that is removed.
func (r *rules) findRemovedGateways(in store.Reader) error {
	encoded := in.Checkpoint(gatewaysFollowed)
	if len(encoded) == 0 {
		return nil
	}
	var routes []pastRoute
	if err := json.Unmarshal(encoded, &routes); err != nil {
		return fmt.Errorf("reading the earlier routes to gateways: %w", err)
	}
	if slices.ContainsFunc(routes, func(route pastRoute) bool { return r.removed[route.Party] == lostParty }) {
		r.pastRoutes = routes
	}
	return nil
}

// pastGateway returns the party to whose gateway those routes led a name, or "".
func (r *rules) pastGateway(to string) string {
	for _, route := range r.pastRoutes {
		if route.To.Match(to) {
			return route.Party
		}
	}
	return ""
}
