package engine

import "slices"

// makeTopic reports whether a name's subscriptions stand in for its route, which is nil or leads to a mailbox that nobody may read.
//
// The route for every name is the default, and says nothing about this one. But a mailbox that has had a reader
// is still meant for one, and its messages must not count as delivered without it.
func makeTopic(audience []*subscriber, route *Route) bool {
	if len(audience) == 0 {
		return false
	}
	if route == nil {
		return true
	}
	return route.To == "*" && !slices.ContainsFunc(audience, func(s *subscriber) bool { return s.HadReader })
}

// noteReaders marks the subscriptions whose recipients have gained a reader. Only the operators' need that,
// since a party's makes no copies once the party may not read.
func (c *change) noteReaders() {
	for _, s := range c.rules.subscribers.byParty[Operator] {
		if !s.HadReader && !s.Deleted && c.rules.hasReader(s.Recipient) {
			stored := *s.Subscription
			stored.HadReader = true
			c.putSubscription(&stored, s.filter)
		}
	}
}
