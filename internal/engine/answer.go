package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Lend is an attempt that a route's party asks for. It returns the oldest message of a route that no courier
// serves, or nil, once it is on disk that the attempt has ended as sent says.
func (e *Engine) Lend(ctx context.Context, kind Kind, route, party string, sent link.Result) (*link.Message, error) {
	control := e.links.get(linkName(kind, route))
	for control != nil && !control.paused() && ctx.Err() == nil {
		l := control.lender
		taken, err := l.takeConverted(ctx, 1, maxTakeBytes)
		if err != nil {
			return nil, err
		}
		if len(taken.parcels) > 0 {
			// A reload may have given the route to another party since this one was let in.
			if now := e.rules().routeOf(taken.parcels[0].Record); now == nil || now.Party != party {
				l.giveBack(taken.parcels)
				break
			}
			if err := link.CheckCaller(ctx); err != nil {
				l.giveBack(taken.parcels)
				return nil, err
			}
			call := &attempt{parcel: taken.parcels[0], Result: sent}
			if err := l.conclude(ctx, taken.parcels, func(c *change) error { return c.applyResult(l.queue, call, control.policy()) }); err != nil {
				return nil, err
			}
			return &call.message, nil
		}
		if !taken.more && len(taken.diverted) == 0 {
			break
		}
	}
	return nil, nil
}

// RouteOf returns the name of the route that leads to a message's recipient, if its link is of a kind.
// It also returns the message's Use.
func (e *Engine) RouteOf(kind Kind, ref Ref) (name, use string, found bool, err error) {
	err = e.view(func(r store.Reader) {
		if identity := r.Identity(ref); identity != nil {
			if route := e.rules().match(identity.To); route != nil && route.Kind == kind {
				name, use, found = route.Name, identity.Use, true
			}
		}
	})
	return name, use, found, err
}

// Unsettled returns a message as its link is given it, or nil if it is settled or unknown.
func (e *Engine) Unsettled(ctx context.Context, ref Ref) (*link.Message, error) {
	var p parcel
	err := e.view(func(r store.Reader) {
		if identity := r.Identity(ref); identity != nil && !isSettled(r, identity) {
			p.entry = entry{identity.Place.Number, r.Record(identity.Place)}
		}
	})
	if err != nil || p.Record == nil {
		return nil, err
	}
	p.message = e.outbound(p.entry)
	m, err := p.converted(ctx, e.rules().routeOf(p.Record))
	if err != nil {
		return nil, err
	}
	return &m, nil
}

var errMoved = errors.New("the message has moved")

// Answer settles a message of a lease link by a result that came apart from any attempt: Done or Refuse.
// However late, a receipt counts, even for a dead letter. Repeating one is harmless.
func (e *Engine) Answer(ctx context.Context, ref Ref, result link.Result) error {
	answer := &store.Answer{}
	if result.Verdict != link.Done {
		answer.Refusal = hop.Errorf(cmp.Or(result.Code, hop.Refused), "%s", clip(result.Reason, maxReason))
	}
	// Most messages are parked by now, and need no consumer to stand still.
	var still store.Queue
	for {
		err := e.withQueue(ctx, still, func(c *change, isOut func(uint64) bool) error {
			if err := link.CheckCaller(ctx); err != nil {
				return err
			}
			identity := c.Identity(ref)
			if identity == nil || isSettled(c.Reader, identity) || identity.Place.Area == store.Waiting {
				return nil
			}
			if queue := identity.Place.Queue(); queue != "" && queue != still {
				still = queue
				return errMoved
			}
			c.keepEvidence(ref, identity.StoredAt, Received, result.Evidence)
			c.takeAnswer(message{c.Record(identity.Place), identity}, answer, isOut)
			return nil
		})
		if !errors.Is(err, errMoved) {
			return err
		}
	}
}

func (c *change) takeAnswer(m message, answer *store.Answer, isOut func(uint64) bool) {
	place, route := m.identity.Place, c.rules.routeOf(m.Record)
	switch {
	case route == nil || route.Kind != AS4 || m.Apart || m.Dead && answer.Refusal != nil:
	case place.Area == store.Parked:
		c.applyAnswer(route.queue(m.Envelope.To), m, answer)
	case !isOut(place.Number):
		c.applyAnswer(place.Queue(), c.takeFromQueue(place, m.Record), answer)
	// Waiting for the attempt would be a deadlock with a recipient that ends it only after its answer is taken.
	case m.identity.Answer == nil || answer.Refusal == nil:
		m.identity.Answer = answer
		c.PutIdentity(m.Ref(), m.identity)
	}
}

// applyAnswer settles a message that is parked, or in no place. One that was delivered takes a new number,
// because a lender may still know its old one.
func (c *change) applyAnswer(queue store.Queue, m message, answer *store.Answer) {
	if answer.Refusal != nil {
		c.fail(m, answer.Refusal)
		return
	}
	if c.revive(m); m.identity.Place.Area == store.Parked {
		c.unpark(m)
	}
	m.RetryAt, m.LastChance, m.identity.State, m.identity.Answer = 0, nil, "", nil
	m.identity.Place = c.Append(queue, m.Record)
	c.PutIdentity(m.Ref(), m.identity)
	c.deliver(queue, entry{m.identity.Place.Number, m.Record})
}
