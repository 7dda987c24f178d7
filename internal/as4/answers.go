package as4

import (
	"context"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// sentBy returns the message with a MessageId and the route that carries it, which is nil if there is none.
func (g Gateway) sentBy(messageID string) (engine.Ref, *Route, error) {
	ref, use, ours, err := g.meantBy(messageID)
	if !ours {
		return ref, nil, err
	}
	name, presentUse, found, err := g.engine.RouteOf(engine.AS4, ref)
	// A late signal about an earlier message with the same id must not settle this one.
	if !found || use != presentUse {
		return ref, nil, err
	}
	return ref, g.Routes[name], nil
}

// subjects returns the ids of the messages that a signal speaks of.
func subjects(signal *ebms.Signal) (ids []string) {
	if signal.Receipt != nil {
		ids = append(ids, signal.RefTo)
	}
	for _, reported := range signal.Errors {
		ids = append(ids, reported.RefTo)
	}
	return ids
}

// takeAnswers settles the messages that a partner's verified receipts and errors speak of. What it
// says of another's messages, or of unknown ones, counts for nothing.
func (g Gateway) takeAnswers(ctx context.Context, p *Partner, r *ebms.Received) error {
	if r.Routing != nil {
		g.Log.Info().Str("party", p.Name).Str("id", r.ID()).Str("routing_input", describeRouting(r.Routing)).Msg("an AS4 message has a RoutingInput, which is not routed on")
	}
	for i, signal := range r.Signals {
		if signal.Receipt != nil {
			if err := g.takeReceipt(ctx, p, r, &r.Signals[i]); err != nil {
				return err
			}
		}
		for _, reported := range signal.Errors {
			if err := g.takeError(ctx, p, reported); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g Gateway) takeReceipt(ctx context.Context, p *Partner, r *ebms.Received, signal *ebms.Signal) error {
	ref, route, err := g.sentBy(signal.RefTo)
	if route == nil || route.Partner != p {
		return err
	}
	m, err := g.engine.Unsettled(ctx, ref)
	if m == nil {
		return err
	}
	var sent []wssec.Reference
	if p.Sign {
		again, err := g.packer(p).wrap(ctx, route, m, forDigests)
		if err != nil {
			return err
		}
		sent = again.References
		again.close()
	}
	mismatch := signal.CheckReceipt(signal.RefTo, sent)
	result := p.receipted(r)
	if mismatch != nil {
		result = invalidReceipt(ebms.AsError(mismatch))
	}
	if err := g.engine.Answer(ctx, ref, result); err != nil {
		return err
	}
	return mismatch
}

// takeError leaves a message with a temporary error as it is, to be sent again when its time is up.
func (g Gateway) takeError(ctx context.Context, p *Partner, reported *ebms.Error) error {
	ref, route, err := g.sentBy(reported.RefTo)
	if route == nil || route.Partner != p {
		return err
	}
	if result := judgeError(reported, link.Result{}); !reported.Warning && result.Verdict == link.Refuse {
		return g.engine.Answer(ctx, ref, result)
	}
	g.Log.Info().Str("from", ref.From).Str("id", ref.ID).Str("party", p.Name).Str("code", string(reported.Code)).Msg("an AS4 partner reports a passing error")
	return nil
}
