package engine

import (
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A gateway passes a message on by its properties and its reference. The door checks those by the routes
// of that moment, but a change of routes, a retry or a replay can bring the message to a gateway later.
// So the record says what the door has checked, and the rest is checked as the message leaves.

// clearance returns what the door checks of a message for its gateway, or nil if there is nothing to check.
func (r *rules) clearance(e *hop.Envelope) *store.Clearance {
	route := r.match(e.To)
	if route == nil || route.FinalRecipients == nil {
		return nil
	}
	names := slices.DeleteFunc(route.FinalRecipients(e), func(name string) bool {
		return name == e.To || !r.isBehind(name, route.Party)
	})
	if len(names) == 0 && e.InReplyTo == "" {
		return nil
	}
	return &store.Clearance{Gateway: route.Party, Names: names}
}

// mayNameOthers reports whether a gateway could take a message to be for another than its recipient.
func mayNameOthers(e *hop.Envelope) bool {
	return e.InReplyTo != "" || e.Properties["finalrecipient"] != "" || e.Properties["as4-properties"] != ""
}

// checkUncleared returns why a record may not go to its route's gateway, or nil.
func (r *rules) checkUncleared(in store.Reader, record *store.Record) *hop.Error {
	if len(r.behind) == 0 || r.role != alone {
		return nil
	}
	route := r.routeOf(record)
	if route == nil || route.FinalRecipients == nil {
		return nil
	}
	e, from := &record.Envelope, originOf(record)
	// The first release set no stamp. It did not note which source had let a message in, or which request an answer.
	fromFirstRelease := e.Stamp == 0 && from.way == link.FromParty
	if fromFirstRelease && slices.Contains(r.SourceSenders, e.From) {
		return nil
	}
	cleared := record.Cleared != nil && record.Cleared.Gateway == route.Party
	for _, name := range route.FinalRecipients(e) {
		if cleared && slices.Contains(record.Cleared.Names, name) {
			continue
		}
		if err := r.checkBehindGateway(from, e, route.Party, name); err != nil {
			return asError(err)
		}
	}
	if cleared || fromFirstRelease || r.wasAskedByGateway(in, from, e) {
		return nil
	}
	if err := r.checkReference(from, e); err != nil {
		return asError(err)
	}
	return nil
}

// originOf returns whose rights a stored message goes by.
func originOf(record *store.Record) origin {
	switch {
	case record.Via != "":
		return origin{link.FromPeer, peerOf(record.Via)}
	case record.Source != "":
		return origin{link.FromSource, record.Source}
	case record.Envelope.Derived == hop.Notice:
		return origin{way: fromNode}
	}
	return origin{way: link.FromParty}
}
