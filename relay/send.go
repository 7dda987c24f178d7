package relay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/link"
)

// Send returns a receipt only once the message is on disk. It reads payload, which may be nil, to
// its end, and does not hold a large one in memory.
//
// The envelope needs To. From names the party whose agreement applies; on an open node it may be
// any name, and "anonymous" by default. Give an ID, so that a retry is recognised: after a context
// error or hop.Unavailable the message may have been stored or not. Size is taken from the payload,
// and a Digest that is set must match it. Derived, Original and Hops are the node's to set. As over
// HTTP, a missing ID or Group is taken from a CloudEvent or by the agreement's Extract.
//
// A refusal is a *hop.Error, and stores nothing.
func (n *Node) Send(ctx context.Context, envelope hop.Envelope, payload io.Reader) (_ hop.Receipt, err error) {
	if !n.requests.enter() {
		return hop.Receipt{}, errStopping()
	}
	defer n.requests.leave()

	if n.front.engine.IsOpen() {
		envelope.From = cmp.Or(envelope.From, api.Anonymous)
	}
	defer func() { n.front.engine.CountRefusal(envelope.From, err) }()
	if envelope.Derived != "" || envelope.Original != "" || envelope.Hops != 0 {
		return hop.Receipt{}, hop.Errorf(hop.InvalidEnvelope, "derived, original and hops are set by nodes, not by senders")
	}
	terms := n.front.engine.Terms(envelope.From, envelope.To)
	if err := api.ValidateEarly(&link.Submission{Envelope: envelope}, &terms); err != nil {
		return hop.Receipt{}, err
	}
	if err := n.front.engine.Admissible(&envelope, -1); err != nil {
		return hop.Receipt{}, err
	}
	if payload == nil {
		payload = http.NoBody
	}
	spooled, release, err := n.front.engine.SpoolFrom(ctx, envelope.From, payload, -1)
	if err != nil {
		return hop.Receipt{}, err
	}
	defer release()

	message := link.Submission{Envelope: envelope, Payload: spooled}
	if err := api.Complete(&message, terms.Extract); err != nil {
		return hop.Receipt{}, err
	}
	if envelope.Idempotent {
		message.AskedIdempotent = new(true)
	}
	receipts, err := n.front.engine.Accept(ctx, link.Request{Way: link.FromParty, Messages: []link.Submission{message}})
	if refused, ok := errors.AsType[*link.MessageError](err); ok {
		return hop.Receipt{}, refused.Err
	} else if err != nil {
		return hop.Receipt{}, err
	}
	return receipts[0], nil
}
