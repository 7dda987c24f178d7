package as4

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/post"
)

// Admit refuses, with a *hop.Error, a message that a route could never carry.
func (s *Settings) Admit(route *Route, e *hop.Envelope) error {
	_, err := s.header(route, e, "", time.Time{})
	return err
}

// header returns a user message without its parts.
func (s *Settings) header(route *Route, e *hop.Envelope, use string, storedAt time.Time) (*ebms.UserMessage, error) {
	id, _ := s.messageID(engine.Ref{From: e.From, ID: e.ID}, use, earlierCrossings(e))
	u := s.address(route.Partner, route.Pulled())
	u.Info, u.ConversationID = ebms.Info{ID: id, RefTo: e.InReplyTo, Timestamp: storedAt}, cmp.Or(e.Conversation, id)
	u.Service, u.Action = route.Service, cmp.Or(e.Properties[actionProperty], route.Action, e.Type, ebms.DefaultAction)
	if own := e.Properties[serviceProperty]; own != "" {
		u.Service = ebms.Typed{Type: e.Properties[serviceTypeProperty], Value: own}
	}
	if route.Channel != ebms.DefaultMPC {
		u.MPC = route.Channel
	}
	switch {
	case len(e.InReplyTo) > ebms.MaxID:
		return nil, hop.Errorf(hop.InvalidEnvelope, "in_reply_to has more than the %d bytes of a MessageId", ebms.MaxID)
	case e.ContentEncoding != "" && !strings.EqualFold(e.ContentEncoding, "gzip"):
		return nil, hop.Errorf(hop.InvalidEnvelope, "AS4 cannot carry the content encoding %q", e.ContentEncoding)
	case u.IsTest():
		return nil, hop.Errorf(hop.InvalidEnvelope, "the partner would acknowledge a message of the test service, and never deliver it")
	}
	var err error
	u.Properties, err = s.messageProperties(e)
	return u, err
}

// address begins a user message to a partner. Whoever makes the request is the initiator.
func (s *Settings) address(p *Partner, pulled bool) *ebms.UserMessage {
	own, other := ebms.InitiatorRole, ebms.ResponderRole
	if pulled {
		own, other = other, own
	}
	return &ebms.UserMessage{
		From:      ebms.Party{IDs: []ebms.Typed{s.ID}, Role: cmp.Or(p.OwnRole, own)},
		To:        ebms.Party{IDs: []ebms.Typed{p.ID}, Role: cmp.Or(p.Role, other)},
		Agreement: p.Agreement,
	}
}

// A packer prepares messages for one partner.
type packer struct {
	*Settings
	partner *Partner
	storage ebms.Storage
	now     func() time.Time
	// answers is the memory for the partner's large answers.
	answers *memory.Pool
	// spoolFor keeps a part within a sender's share of the disk.
	spoolFor func(ctx context.Context, sender string, r io.Reader, size int64) (link.Payload, func(), error)
	// keepStandIn remembers the message of a MessageId that refOf cannot undo.
	keepStandIn func(ctx context.Context, messageID string, ref engine.Ref) error
}

// A purpose is what a message is packed for.
type purpose uint8

const (
	asRequest purpose = iota
	asResponse
	forDigests
)

func (p packer) pack(ctx context.Context, m *ebms.Message, use purpose) (*ebms.Packed, error) {
	now := p.now()
	security, err := p.security(p.partner, m, now)
	if err != nil {
		return nil, err
	}
	if use == forDigests {
		security.Recipient = nil
	} else if use == asRequest && p.partner.showsPassword(m) {
		security.Token = wssec.NewUsernameToken(p.partner.Username, p.partner.Password, now)
	}
	return ebms.Pack(ctx, m, security, p.storage)
}

// A parcel is a stored message as its partner gets it.
type parcel struct {
	*ebms.Packed
	id    string
	parts spooled
}

func (p *parcel) close() {
	p.Close()
	p.parts.release()
}

// wrap turns a stored message into a user message. Unless it fails, the caller must close the result.
func (p packer) wrap(ctx context.Context, route *Route, m *link.Message, use purpose) (*parcel, error) {
	u, err := p.header(route, &m.Envelope, m.Use, m.StoredAt)
	if err != nil {
		return nil, err
	}
	if _, _, reversible := p.refOf(u.ID); !reversible && use != forDigests {
		if err := p.keepStandIn(ctx, u.ID, engine.Ref{From: m.From, ID: m.ID}); err != nil {
			return nil, err
		}
	}
	// What a message grows to counts against its sender, so that it takes no room from the partner's other messages.
	p.storage.Spool = func(ctx context.Context, r io.Reader, size int64) (link.Payload, func(), error) {
		return p.spoolFor(ctx, m.From, r, size)
	}
	wrapped := &parcel{id: u.ID, parts: spooled{storage: p.storage}}
	if u.Parts, err = wrapped.parts.split(ctx, m); err == nil {
		for i := range u.Parts {
			u.Parts[i].Compressed = p.partner.Compress
		}
		wrapped.Packed, err = p.pack(ctx, &ebms.Message{User: u}, use)
	}
	if err != nil {
		wrapped.parts.release()
		return nil, err
	}
	return wrapped, nil
}

// unpackable judges an error of wrap.
func unpackable(err error) link.Result {
	coded, _ := errors.AsType[*hop.Error](err)
	refusal, _ := errors.AsType[*ebms.Error](err)
	switch {
	case errors.Is(err, errCertificate):
		return link.Result{Verdict: link.Down, Reason: err.Error()}
	case coded != nil && coded.Code == hop.QuotaExceeded:
		// Only its sender lacks room, so the link goes on with the others.
		return link.Result{Verdict: link.Retry, Reason: "the message could not be packed: " + coded.Detail}
	case coded != nil && coded.Code.Retryable():
		return link.Result{Verdict: link.Down, Reason: "the message could not be packed: " + coded.Detail}
	case coded != nil:
		return link.Result{Verdict: link.Refuse, Code: coded.Code, Reason: coded.Detail}
	case refusal == nil || refusal.Code.Temporary():
		return post.Unreadable(err)
	case refusal.Code == ebms.PolicyNoncompliance:
		return link.Result{Verdict: link.Down, Reason: describe(refusal)}
	}
	return link.Result{Verdict: link.Refuse, Code: hop.ConversionFailed, Reason: describe(refusal)}
}

// describe leaves out an error's cause, which is for this node's log alone.
func describe(e *ebms.Error) string {
	public := *e
	public.Cause = nil
	return public.Error()
}
