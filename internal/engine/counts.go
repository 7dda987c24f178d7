package engine

import "github.com/relay/relay/internal/store"

// LinkCounts say what a link has done since the node started. They hold only what is synced.
// A source has none: its messages count under its way in.
type LinkCounts struct {
	// Accepted counts the new messages for the link, those that the node made itself included.
	Accepted uint64 `json:"accepted"`
	// Delivered counts what the recipient has, and Forwarded what a peer has. Bytes are the payloads of both.
	Delivered uint64 `json:"delivered"`
	Forwarded uint64 `json:"forwarded"`
	Bytes     uint64 `json:"bytes"`
	// Failed counts each time that a message became a dead letter here.
	Failed uint64 `json:"failed"`
}

func (n *LinkCounts) add(more LinkCounts) {
	n.Accepted += more.Accepted
	n.Delivered += more.Delivered
	n.Forwarded += more.Forwarded
	n.Bytes += more.Bytes
	n.Failed += more.Failed
}

// A tally is what one change adds to the counts of a route's link.
type tally struct {
	route *Route
	LinkCounts
}

// count adds to the counts of a route's link once the change is synced. route may be nil.
func (c *change) count(route *Route, more LinkCounts) {
	for i := len(c.tallies) - 1; i >= 0; i-- {
		if c.tallies[i].route == route {
			c.tallies[i].add(more)
			return
		}
	}
	if route != nil {
		c.tallies = append(c.tallies, tally{route, more})
	}
}

func (c *change) countDelivered(record *store.Record) {
	c.count(c.rules.routeOf(record), LinkCounts{Delivered: 1, Bytes: uint64(record.Envelope.Size)})
}

func (c *change) countForwarded(record *store.Record) {
	c.count(c.rules.routeOf(record), LinkCounts{Forwarded: 1, Bytes: uint64(record.Envelope.Size)})
}

func (c *change) publishCounts() {
	for _, t := range c.tallies {
		if control := c.engine.links.get(linkName(t.route.Kind, t.route.Name)); control != nil {
			control.mu.Lock()
			control.counts.add(t.LinkCounts)
			control.mu.Unlock()
			if t.Delivered+t.Forwarded > 0 {
				control.moved()
			}
		}
	}
}
