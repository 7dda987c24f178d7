package as4

import (
	"cmp"
	"context"
	"errors"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/wake"
)

// A Courier pushes one route's messages. It is safe for concurrent use.
type Courier struct {
	caller
	route *Route
}

// Courier returns a courier that dials from the host of ctx.
func (g Gateway) Courier(ctx context.Context, route *Route) *Courier {
	return &Courier{g.packer(route.Partner).dial(ctx), route}
}

// PushSlots returns the slots that the calls of all routes to a partner share.
func (g Gateway) PushSlots(p *Partner) wake.Lock {
	return g.pushing.of(p.Name, p.Endpoint.Concurrency)
}

// Close ends the courier's connections, once no call is under way.
func (c *Courier) Close() { c.client.Close() }

// Carry implements link.Courier.
func (c *Courier) Carry(ctx context.Context, m *link.Message) link.Result {
	wrapped, err := c.wrap(ctx, c.route, m, asRequest)
	if err != nil {
		return unpackable(err)
	}
	defer wrapped.close()
	result := c.push(ctx, wrapped.id, wrapped.Packed)
	switch result.Verdict {
	case link.Sent:
		if c.partner.Callback {
			return c.partner.awaited()
		}
		result.Verdict, result.Reason = link.Retry, cmp.Or(result.Reason, "the answer holds no receipt")
		fallthrough
	case link.Retry, link.Unanswered:
		result.Code, result.Reason = hop.MissingReceipt, describe(ebms.Errorf(ebms.MissingReceipt, "%s", result.Reason))
	case link.Done, link.Refuse, link.Down, link.Denied, link.Gone:
	}
	return result
}

// Ping sends a partner the test message, and returns its id. Without an error, receipted says whether
// the answer held a valid receipt; if not, the partner has agreed to send it by callback.
func (s *Settings) Ping(ctx context.Context, p *Partner) (id string, receipted bool, err error) {
	c := packer{Settings: s, partner: p, now: host.From(ctx).Now, answers: memory.NewBudget().Transfers}.dial(ctx)
	defer c.client.Close()
	u := s.address(p, false)
	u.Info, u.Service, u.Action = s.newInfo("", c.now()), ebms.Typed{Value: ebms.TestService}, ebms.TestAction
	u.ConversationID = u.ID
	u.Properties = []ebms.Property{{Name: originalSender, Value: s.ID.Value}, {Name: finalRecipient, Value: p.ID.Value}}
	// A payload has the partner's decryption tested too.
	u.Parts = []ebms.Part{{ContentType: "application/xml", Compressed: p.Compress, Payload: link.Bytes([]byte("<ping/>"))}}
	packed, err := c.pack(ctx, &ebms.Message{User: u}, asRequest)
	if err != nil {
		return u.ID, false, err
	}
	defer packed.Close()
	result := c.push(ctx, u.ID, packed)
	if result.Verdict == link.Done || result.Verdict == link.Sent && p.Callback {
		return u.ID, result.Verdict == link.Done, nil
	}
	return u.ID, false, errors.New(cmp.Or(result.Reason, describe(ebms.Errorf(ebms.MissingReceipt, "the answer holds none"))))
}
