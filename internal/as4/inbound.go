package as4

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// How long a receipt that is due only after delivery is waited for. After that, the partner's next attempt asks again.
const (
	responsePatience = 20 * time.Second
	callbackPatience = time.Hour
)

// A debt is the receipt that a partner is owed for a message that is on disk, or was a test.
type debt struct {
	partner *Partner
	id      string
	receipt *ebms.Receipt
	until   engine.Wait
	test    bool
	// recipient is whom the receipt may have to wait for.
	recipient string
	// says is the gist of the message's header.
	says hop.Digest
	// given is the receipt that the same message has had before, if that is kept.
	given *engine.Evidence
}

func (d *debt) ref() engine.Ref { return engine.Ref{From: d.partner.Name, ID: d.id} }

// size is about how many bytes the debt holds.
func (d *debt) size() int {
	const perPrefix = 16
	size := len(d.receipt.UserMessage)
	for _, reference := range d.receipt.References {
		size += len(reference.URI) + len(reference.Method) + len(reference.Digest)
		for _, prefix := range reference.Prefixes {
			size += perPrefix + len(prefix)
		}
	}
	if d.given != nil {
		size += len(d.given.Data)
	}
	return size
}

// covers is equal for messages with the same signed digests.
func (d *debt) covers() hop.Digest {
	sum := sha256.New()
	for _, reference := range d.receipt.References {
		fmt.Fprintf(sum, "%q %q %x\n", reference.URI, reference.Method, reference.Digest)
	}
	return hop.Digest(sum.Sum(nil))
}

// gist is equal for headers that tell a recipient the same. It leaves out what a gateway may write anew
// for each attempt: the time, the order of properties, and the parts' ids.
func gist(u *ebms.UserMessage) hop.Digest {
	lines := []string{fmt.Sprintf("%q %q %q %q", u.Service, u.Action, u.ConversationID, u.RefTo)}
	for _, p := range u.Properties {
		lines = append(lines, fmt.Sprintf("%q", p))
	}
	for i, part := range u.Parts {
		for _, p := range part.Properties {
			lines = append(lines, fmt.Sprintf("%d %q", i, p))
		}
	}
	slices.Sort(lines)
	return sha256.Sum256([]byte(strings.Join(lines, "\n")))
}

// take stores a user message that has passed security. A repeat is known before it is unpacked if its
// signature shows it to be the same; otherwise the engine compares the payloads.
func (g Gateway) take(ctx context.Context, p *Partner, r *ebms.Received) (*debt, error) {
	u := r.User
	if err := g.checkPMode(p, u); err != nil {
		return nil, err
	}
	owed := &debt{partner: p, id: u.ID, receipt: r.Receipt(), until: engine.WaitStored, test: u.IsTest(), says: gist(u)}
	owed.receipt.Wrapped = p.WrapReceipts
	if owed.test {
		return owed, r.Unpack(ctx)
	}
	envelope, err := g.envelope(p, &r.Message)
	if err != nil {
		return nil, err
	}
	owed.recipient = envelope.To
	s := link.Submission{Envelope: envelope}
	terms := g.engine.Terms(s.From, s.To)
	if s.ReplyWanted = terms.Wait == engine.WaitReply; !s.ReplyWanted {
		owed.until = terms.Wait
	}
	given, err := g.engine.Issued(owed.ref())
	if err != nil {
		return nil, err
	}
	if given != nil && given.Covers == owed.covers() {
		if owed.given = given; !terms.FlagDuplicates {
			return owed, nil
		}
	}
	// The engine would take it for a repeat if its payload is the same, and the receipt would be for what was never stored.
	if given != nil && given.Says != (hop.Digest{}) && given.Says != owed.says {
		return nil, hop.Errorf(hop.IDConflict, "this id was already used for a message with another service, action, conversation, reference or property")
	}
	if s.To == "" {
		return nil, ebms.Errorf(ebms.ProcessingModeMismatch, "the message has no property %s, and the agreement names no recipient", finalRecipient)
	}
	if err := cmp.Or(checkCrossings(u.ID), g.checkCorners(p, u, s.To)); err != nil {
		return nil, err
	}
	if err := g.engine.Admissible(&s.Envelope, -1); err != nil {
		return nil, err
	}
	return owed, g.store(ctx, p, r, s)
}

func (g Gateway) store(ctx context.Context, p *Partner, r *ebms.Received, s link.Submission) error {
	if err := r.Unpack(ctx); err != nil {
		return err
	}
	parts := spooled{storage: g.storageOf(p)}
	defer parts.release()
	if err := parts.join(ctx, r.User.Parts, &s); err != nil {
		return err
	}
	maps.DeleteFunc(s.Properties, func(_, value string) bool { return value == "" })
	_, err := g.engine.Accept(ctx, link.Request{Way: link.FromParty, Messages: []link.Submission{s}})
	return err
}

func (s *Settings) checkPMode(p *Partner, u *ebms.UserMessage) error {
	switch {
	case !slices.Contains(u.From.IDs, p.ID):
		return ebms.Errorf(ebms.ProcessingModeMismatch, "the message is not from %q", p.ID.Value)
	case !slices.Contains(u.To.IDs, s.ID):
		return ebms.Errorf(ebms.ProcessingModeMismatch, "the message is not for this gateway, which is %q of the type %q", s.ID.Value, s.ID.Type)
	case u.From.Role != cmp.Or(p.Role, u.From.Role) || u.To.Role != cmp.Or(p.OwnRole, u.To.Role):
		return ebms.Errorf(ebms.ProcessingModeMismatch, "the roles %.200q and %.200q are not the agreed ones", u.From.Role, u.To.Role)
	case u.IsTest():
	case p.Agreement.Value != "" && u.Agreement.Value != p.Agreement.Value:
		return ebms.Errorf(ebms.ValueNotRecognized, "the agreement is %q, not %.200q", p.Agreement.Value, u.Agreement.Value)
	case p.Agreement.Type != "" && u.Agreement.Type != p.Agreement.Type:
		return ebms.Errorf(ebms.ValueNotRecognized, "the type of the agreement is %q, not %.200q", p.Agreement.Type, u.Agreement.Type)
	case len(p.Services) > 0 && !p.Services.Match(u.Service.Value):
		return ebms.Errorf(ebms.ValueNotRecognized, "the service %.200q is not agreed", u.Service.Value)
	case len(p.Actions) > 0 && !p.Actions.Match(u.Action):
		return ebms.Errorf(ebms.ValueNotRecognized, "the action %.200q is not agreed", u.Action)
	}
	return nil
}

// envelope says whom a user message is for: the sender of what it answers, the agreed recipient, or its finalRecipient.
func (g Gateway) envelope(p *Partner, m *ebms.Message) (hop.Envelope, error) {
	u := m.User
	e := hop.Envelope{
		ID: u.ID, From: p.Name, To: p.DeliverTo, InReplyTo: u.RefTo, Conversation: u.ConversationID, Properties: envelopeProperties(m),
	}
	if address := u.Property(finalRecipient); e.To == "" && address != "" {
		e.To = g.recipientAt(address)
	}
	request, isReply, err := g.requestNamed(p, u.RefTo, e.To)
	if isReply {
		e.To, e.InReplyTo = request.From, request.ID
	}
	if (&hop.Envelope{From: "a", To: "b", Type: u.Action}).Validate() == nil {
		e.Type = u.Action
	}
	return e, err
}

// requestNamed returns the message that a partner's RefToMessageId stands for. Anyone can make such an id up,
// also a sender behind the partner. So the partner must have been sent that message, unless it has
// itself chosen that message's sender as the recipient.
func (g Gateway) requestNamed(p *Partner, refTo, recipient string) (request engine.Ref, found bool, err error) {
	request, _, ours, err := g.meantBy(refTo)
	if !ours || p.DeliverTo == "" && request.From == recipient {
		return request, ours, err
	}
	// An answer to an earlier message with the same id is for the same sender.
	name, _, _, err := g.engine.RouteOf(engine.AS4, request)
	if route := g.Routes[name]; err != nil || route != nil && route.Partner == p {
		return request, err == nil, err
	}
	// The partner's receipt outlasts the duplicate window, and a change of routes.
	for paging := (engine.Paging{}); ; {
		kept, err := g.engine.Evidence(request, paging)
		found = slices.ContainsFunc(kept.Items, func(e engine.Evidence) bool { return e.Role == engine.Received && e.Party == p.Name })
		if found || err != nil || kept.Next == "" {
			return request, found, err
		}
		paging.After = kept.Next
	}
}

// awaitDue waits, for at most patience, until a receipt is due.
func (g Gateway) awaitDue(ctx context.Context, owed *debt, patience time.Duration) error {
	if owed.given != nil || owed.until == engine.WaitStored {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status, err := g.engine.Await(ctx, owed.ref(), owed.until)
	switch {
	case err != nil:
		return err
	case status.State == hop.Failed:
		return ebms.Errorf(ebms.DeliveryFailure, "the message is stored, but its delivery has failed")
	case status.State != hop.Delivered && status.State != hop.State(owed.until):
		return errNotYet
	}
	return nil
}

// pay returns a receipt that is due, once it is kept.
func (g Gateway) pay(ctx context.Context, owed *debt, use purpose) (wire, error) {
	if owed.given != nil {
		return bareWire(owed.given.ContentType, owed.given.Data), nil
	}
	p := owed.partner
	packed, err := g.packer(p).pack(ctx, owed.receipt.Message(g.newInfo(owed.id, g.now())), use)
	if err != nil {
		return wire{}, err
	}
	defer packed.Close()
	if p.Sign && p.KeepReceipts > 0 && !owed.test {
		err = g.engine.Issue(ctx, owed.ref(), &link.Evidence{
			Party: p.Name, ContentType: packed.ContentType, Data: packed.Envelope, Covers: owed.covers(), Says: owed.says, Keep: p.KeepReceipts,
		})
	}
	return packedWire(packed), err
}

var errNotYet = ebms.Errorf(ebms.DeliveryFailure, "the message is stored, but not yet delivered; send it again for its receipt")

// callBack sends a receipt in a request of its own once it is due, or the news that delivery has failed.
func (g Gateway) callBack(ctx, calls context.Context, owed *debt) error {
	if owed.until == engine.WaitStored {
		ctx = calls
	}
	failure := g.awaitDue(ctx, owed, callbackPatience)
	if errors.Is(failure, errNotYet) || failure != nil && ctx.Err() != nil {
		return nil
	}
	g, err := g.renew(owed)
	if err != nil {
		return err
	}
	// The signal is made only in its turn, since its password's digest is good for minutes.
	slots := g.calling.of(owed.partner.Name, owed.partner.Endpoint.Concurrency)
	if err := slots.Acquire(calls); err != nil {
		return err
	}
	defer slots.Unlock()
	if g, err = g.renew(owed); err != nil {
		return err
	}
	c := g.packer(owed.partner).dial(calls)
	defer c.client.Close()
	if failure != nil {
		return c.report(calls, owed.id, refusalOf(failure))
	}
	return g.sendReceipt(calls, c, owed)
}

// renew gives a debt that has waited the agreement that is now in force, and returns the gateway of that.
func (g Gateway) renew(owed *debt) (Gateway, error) {
	g.Settings = cmp.Or(g.latest.Load(), g.Settings)
	p := g.Partners[owed.partner.Name]
	if p == nil || p.ID != owed.partner.ID || p.Endpoint.URL == nil {
		return g, errors.New("the agreement has gone, or has no url any more")
	}
	owed.partner = p
	return g, nil
}

// sendReceipt posts a receipt that is due, or why there is none.
func (g Gateway) sendReceipt(ctx context.Context, c caller, owed *debt) error {
	receipt, err := g.pay(ctx, owed, asRequest)
	if err != nil {
		return c.report(ctx, owed.id, refusalOf(err))
	}
	return c.signal(ctx, receipt)
}

// payLater has a receipt sent by callback, and reports whether there was room for that.
func (g Gateway) payLater(ctx context.Context, owed *debt) bool {
	isDue := !errors.Is(g.awaitDue(ctx, owed, 0), errNotYet)
	return g.later(owed, isDue, func(ctx, calls context.Context) {
		if err := g.callBack(ctx, calls, owed); err != nil && calls.Err() == nil {
			g.Log.Warn().Err(err).Str("from", owed.partner.Name).Str("id", owed.id).Msg("an AS4 receipt was not sent; a repeat of the message will get it")
		}
	})
}

// signal posts a receipt or an error.
func (c caller) signal(ctx context.Context, w wire) error {
	result := c.call(ctx, w, func(r *ebms.Received, byStatus link.Result) link.Result {
		if result, found := judgeErrors(&r.Message, byStatus); found {
			return result
		}
		return byStatus
	})
	if result.Verdict != link.Sent {
		return errors.New(result.Reason)
	}
	return nil
}

func (c caller) report(ctx context.Context, id string, refusal *ebms.Error) error {
	packed, err := c.pack(ctx, refusal.Message(c.newInfo(id, c.now())), asRequest)
	if err != nil {
		return err
	}
	defer packed.Close()
	return c.signal(ctx, packedWire(packed))
}

// countRefusal shows a refused user message among its party's counts, however it came.
func (g Gateway) countRefusal(p *Partner, refusal *ebms.Error) {
	g.engine.CountRefusal(p.Name, hop.Errorf(hop.Refused, "%s", describe(refusal)))
}

// refusalOf says in the words of ebMS why a message was not taken.
func refusalOf(err error) *ebms.Error {
	coded, isCoded := errors.AsType[*hop.Error](err)
	if !isCoded || errors.As(err, new(*ebms.Error)) {
		return ebms.AsError(err)
	}
	code := ebms.ValueInconsistent
	switch {
	case coded.Code.Retryable() || coded.Code == hop.Damaged || coded.Code == hop.NotFound:
		code = ebms.Other
	case coded.Code == hop.UnknownRecipient:
		code = ebms.RoutingFailure
	case coded.Code == hop.Forbidden || coded.Code == hop.TooLarge:
		code = ebms.ProcessingModeMismatch
	}
	refusal := ebms.Errorf(code, "%s", coded.Error())
	refusal.Cause = err
	return refusal
}
