package engine

import (
	"cmp"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// authorise checks the right to reach everyone whom a message may reach. It needs no journal, and so
// knows nothing of the rights that a request gives to its answer.
func (r *rules) authorise(from origin, e *hop.Envelope) error {
	return cmp.Or(r.checkEnds(from, e), r.checkFinalRecipients(from, e), r.checkReference(from, e))
}

// authoriseAnswer judges a forbidden message again, by the request that it may answer. A request gives
// the right to reach its own sender, and nobody else.
func (c *change) authoriseAnswer(a *arrival, asked request) error {
	r, e := c.rules, &a.record.Envelope
	invited := asked.invites(a) && !r.wasAskedOfEarlierParty(c.Reader, asked.Identity, a.origin)
	askedByGateway := r.wasAskedByGateway(c.Reader, a.origin, e)
	if !invited && !askedByGateway {
		return a.forbidden
	}
	var ends, reference error
	if !invited {
		ends = r.checkEnds(a.origin, e)
	}
	a.onlyInvited = invited && a.way == link.FromParty && r.checkEnds(a.origin, e) != nil
	if !askedByGateway {
		reference = r.checkReference(a.origin, e)
	}
	return cmp.Or(ends, r.checkFinalRecipients(a.origin, e), reference)
}

// wasAskedByGateway reports whether a message answers one that its sender got from the gateway to which it goes.
func (r *rules) wasAskedByGateway(in store.Reader, from origin, e *hop.Envelope) bool {
	route := r.match(e.To)
	if e.InReplyTo == "" || route == nil || route.Party == "" {
		return false
	}
	asked := in.Identity(Ref{From: route.Party, ID: e.InReplyTo})
	if asked == nil || r.wasAskedOfEarlierParty(in, asked, from) {
		return false
	}
	return asked.To == e.From || r.mayRead(e.From, asked.To) || r.isBehind(asked.To, e.From)
}

// checkEnds checks the envelope's own sender and recipient.
func (r *rules) checkEnds(from origin, e *hop.Envelope) error {
	if from.way == link.FromPeer && (e.From == r.self || !r.Peers[from.name].MaySendAs.Match(e.From)) {
		return hop.Errorf(hop.Forbidden, "peer %q may not send as %q", from.name, e.From)
	}
	return r.checkSendsTo(from, e.From, e.To)
}

// checkFinalRecipients checks those to whom the next gateway would pass a message on by its properties.
func (r *rules) checkFinalRecipients(from origin, e *hop.Envelope) error {
	route := r.match(e.To)
	if route == nil || route.FinalRecipients == nil {
		return nil
	}
	for _, name := range route.FinalRecipients(e) {
		if err := r.checkBehindGateway(from, e, route.Party, name); err != nil {
			return err
		}
	}
	return nil
}

// checkReference checks the one to whom the next gateway would pass a message on as an answer.
func (r *rules) checkReference(from origin, e *hop.Envelope) error {
	if e.InReplyTo == "" {
		return nil
	}
	route := r.match(e.To)
	if route == nil || route.SenderOf == nil {
		return nil
	}
	if name, found := route.SenderOf(e.InReplyTo); found {
		return r.checkBehindGateway(from, e, route.Party, name)
	}
	// Another product's id does not show whose message it is, so the answer may reach anyone behind the gateway.
	if !r.mayReachAllBehind(from, e, route.Party) {
		return hop.Errorf(hop.Forbidden, "in_reply_to names no message that %q is known to have got, and the gateway could pass the answer on to a name that it may not send to", e.From)
	}
	return nil
}

// mayReachAllBehind reports whether a message's sender may send to every name behind a gateway.
func (r *rules) mayReachAllBehind(from origin, e *hop.Envelope, gateway string) bool {
	var rights pattern.List
	switch from.way {
	case link.FromParty:
		rights = r.Parties[e.From].MaySendTo
	case link.FromSource:
		rights = r.Sources[from.name]
	case link.FromPeer:
		rights = slices.Concat(r.Parties[e.From].MaySendTo, r.Peers[from.name].MaySendTo)
	}
	for _, to := range r.behind[gateway] {
		for _, name := range rights.Samples(to) {
			if r.checkBehindGateway(from, e, gateway, name) != nil {
				return false
			}
		}
	}
	return true
}

// checkBehindGateway checks a name that a message gives to the next gateway. If a route leads to
// that name through the same gateway, naming it is sending to it.
func (r *rules) checkBehindGateway(from origin, e *hop.Envelope, gateway, name string) error {
	if name == e.To || !r.isBehind(name, gateway) {
		return nil
	}
	if err := r.checkSendsTo(from, e.From, name); err != nil {
		return err
	}
	// The first hop has checked the sender's right to the recipient alone, and a peer's rights are those of all its senders.
	if from.way == link.FromPeer && from.name != Cluster && !r.Parties[e.From].MaySendTo.Match(name) {
		return hop.Errorf(hop.Forbidden, "the gateway would pass the message on to %q, and this node does not know that %q may send to it", name, e.From)
	}
	return nil
}

// isBehind reports whether the route to a name leads through a party's gateway.
func (r *rules) isBehind(name, gateway string) bool {
	route := r.match(name)
	return route != nil && route.Party == gateway
}

func (r *rules) checkSendsTo(from origin, sender, to string) error {
	switch {
	case from.way == link.FromParty && !r.open && !r.Parties[sender].MaySendTo.Match(to):
		return hop.Errorf(hop.Forbidden, "party %q may not send to %q", sender, to)
	case from.way == link.FromSource && !r.Sources[from.name].Match(to):
		return hop.Errorf(hop.Forbidden, "source %q may not send to %q", from.name, to)
	case from.way == link.FromPeer && !r.Peers[from.name].MaySendTo.Match(to):
		return hop.Errorf(hop.Forbidden, "peer %q may not send to %q", from.name, to)
	}
	return nil
}
