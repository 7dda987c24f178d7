package engine

import (
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// namedRecipients are the names that the rights in a configuration show to be meant.
type namedRecipients struct {
	spelled map[string]bool
	// read are the patterns of may_read, other than the one that matches everything.
	read []pattern.List
}

func matchesAll(p string) bool { return strings.Trim(p, "*") == "" }

func (c *Config) namedRecipients() namedRecipients {
	named := namedRecipients{spelled: map[string]bool{}}
	spell := func(list pattern.List) {
		for _, name := range list {
			named.spelled[name] = !strings.Contains(name, "*")
		}
	}
	for name, party := range c.Parties {
		named.spelled[name] = true
		spell(party.MaySendTo)
		if read := slices.DeleteFunc(slices.Clone(party.MayRead), matchesAll); len(read) > 0 {
			named.read = append(named.read, read)
		}
	}
	for _, peer := range c.Peers {
		spell(peer.MaySendTo)
	}
	for _, list := range c.Sources {
		spell(list)
	}
	return named
}

func (n namedRecipients) has(name string) bool {
	return n.spelled[name] || slices.ContainsFunc(n.read, func(list pattern.List) bool { return list.Match(name) })
}

// namedDestination is destination for a message that is new, or that an operator retries.
func (c *change) namedDestination(record *store.Record) (*Route, error) {
	route, err := c.rules.destination(record)
	if err != nil {
		return nil, err
	}
	return route, c.checkNamed(record, route)
}

// checkNamed refuses a message for a mailbox that exists only because a route and a reader both
// take every name. Its recipient is most likely mistyped, and nobody would ever look there.
func (c *change) checkNamed(record *store.Record, route *Route) error {
	r, e := c.rules, &record.Envelope
	switch {
	// A cluster's front has given the receipt, and its settings name recipients too.
	case r.role != alone:
	case r.open || route.Kind != Mailbox || record.Copy != nil || !matchesAll(string(route.To)):
	case r.named.has(e.To) || r.subscribers.byRecipient[e.To] != nil:
	// The node has addressed it, or it answers a message that really came from there.
	case e.Derived != "" || e.InReplyTo != "" && c.Identity(requestOf(record)) != nil:
	default:
		return hop.Errorf(hop.UnknownRecipient, "no party is named %q, and no route or right names such a mailbox", e.To)
	}
	return nil
}
