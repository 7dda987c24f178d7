package engine

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// handedOver is the queue in which replies are settled that a waiting caller took. No link reads it.
const handedOver store.Queue = "reply/"

// replyMemory is how long such a reply is kept at least. The duplicate window would keep a payload for days, against a short retention.
const replyMemory = time.Hour

// replyKind begins the id of a recipient's immediate answer.
const replyKind = "reply"

// A request is the identity of the message that another answers, if it is known here.
type request struct{ *store.Identity }

func requestOf(reply *store.Record) Ref {
	return Ref{From: reply.Envelope.To, ID: reply.Envelope.InReplyTo}
}

func (c *change) requestAnsweredBy(a *arrival) request {
	if a.record.Envelope.InReplyTo == "" || a.record.Copy != nil {
		return request{}
	}
	identity := c.Identity(requestOf(&a.record))
	if identity == nil || identity.To != a.record.Envelope.From {
		return request{}
	}
	// Once the reply is forgotten, a message with its id is a second reply and not a repeat.
	if identity.Reply == a.record.Envelope.ID && c.remembered(a.record.Ref()) == nil {
		return request{}
	}
	return request{identity}
}

// mayBeAskedFor reports whether a party's message answers a request that could give it rights or a way.
func (e *Engine) mayBeAskedFor(reply hop.Envelope) (asked bool) {
	rules := e.rules()
	if rules.role != alone {
		return true // Another member may have the request.
	}
	err := e.view(func(r store.Reader) {
		request := r.Identity(Ref{From: reply.To, ID: reply.InReplyTo})
		asked = request != nil && request.To == reply.From || rules.wasAskedByGateway(r, origin{way: link.FromParty}, &reply)
	})
	return asked || err != nil
}

// invites reports whether the request gives its recipient the right to send this one reply.
func (r request) invites(a *arrival) bool {
	if r.Identity == nil || !r.ReplyWanted || r.Reply != "" && r.Reply != a.record.Envelope.ID {
		return false
	}
	if a.way != link.FromPeer {
		// A repeat gets its receipt without the right. With it, one that is flagged would be delivered too.
		return r.Reply == ""
	}
	return r.Place.Queue() == store.Queue(linkName(PeerLink, a.name))
}

// directReply sends the first answer to a request towards the caller who waits for it.
func (c *change) directReply(reply *store.Record, r request) {
	if r.Identity == nil || r.Reply != "" {
		return
	}
	// A numbered reply has to take its turn; the caller is then shown it, and it goes by its route too.
	reply.Lent = reply.Envelope.Sequence == 0 && !c.rules.expired(reply, c.now.Time()) && c.engine.watches.expected(requestOf(reply))
	// In a cluster, a peer's requests come in at the front and what it is sent leaves from a home.
	// A peer that no longer speaks for the caller may not be the one that brought the request.
	peer := c.rules.Peers[peerOf(r.Via)]
	if r.ReplyWanted && c.rules.role == alone && !peer.ReceiveOnly && peer.MaySendAs.Match(reply.Envelope.To) {
		reply.Back = r.Via
	}
}

// isBeingHandedOver reports whether a record is a reply that its waiting caller may be reading, or have already.
func (c *change) isBeingHandedOver(record *store.Record) bool {
	return record.Lent && c.engine.watches.expected(requestOf(record))
}

func (c *change) noteReply(reply *store.Record, r request) {
	if r.Identity == nil || r.Reply != "" {
		return
	}
	// Placing the reply may have changed the request, if a sender answers itself.
	ref := requestOf(reply)
	identity := c.Identity(ref)
	identity.Reply = reply.Envelope.ID
	c.PutIdentity(ref, identity)
	c.news = append(c.news, ref)
}

// answer stores a recipient's immediate answer to a message.
func (c *change) answer(to *store.Record, reply *link.Reply) error {
	asked := &to.Envelope
	kind, back := replyKind, ""
	if c.rules.role == home {
		kind, back = answerKind, OwnFront
	}
	// A reply that nobody collects counts against whoever asked for it.
	record := store.Record{Account: to.Account, Back: back, Envelope: hop.Envelope{
		ID: derivedID(kind, asked.From, asked.ID, to.StoredAt.Time().String()), From: asked.To, To: asked.From, InReplyTo: asked.ID,
		Conversation: asked.Conversation, TraceParent: asked.TraceParent, TraceState: asked.TraceState,
		ContentType: reply.ContentType, ContentEncoding: reply.ContentEncoding, Digest: reply.Payload.Digest(),
	}}
	if record.Envelope.Validate() != nil {
		record.Envelope.ContentType, record.Envelope.ContentEncoding = "", ""
	}
	if err := attach(&record, reply.Payload); err != nil {
		return err
	}
	// The request gives the right to this answer.
	record.Cleared = c.rules.clearance(&record.Envelope)
	c.create(record)
	return nil
}

// dropReply notes that a delivered message's answer was not kept.
func (c *change) dropReply(record *store.Record, why *hop.Error) {
	m := c.load(record)
	c.note(m, c.event(eventReplyDropped, why))
	c.PutIdentity(m.Ref(), m.identity)
}

func replyDropped(s Status) bool {
	return slices.ContainsFunc(s.Trail, func(e hop.Event) bool { return e.Event == eventReplyDropped })
}

// An Expectation is a caller's wait for the reply to its message. While it lasts, the reply is
// parked for the caller instead of being queued.
type Expectation struct {
	engine *Engine
	ref    Ref
	shown  bool
}

// ExpectReply must be called before the message is accepted, or a quick reply takes its route.
func (e *Engine) ExpectReply(ref Ref) *Expectation {
	e.watches.change(ref, 1, 1)
	return &Expectation{engine: e, ref: ref}
}

func endsExpectation(s Status) bool { return s.Reply != "" || s.State == hop.Failed || replyDropped(s) }

// Answered waits as Wait does, and reports whether there is a reply without reading it.
func (x *Expectation) Answered(ctx context.Context) bool {
	status, err := x.engine.await(ctx, x.ref, endsExpectation)
	return err == nil && status.Reply != ""
}

// Wait returns the reply, or nil if the message has failed, ctx has ended, or the reply has expired or is not kept.
func (x *Expectation) Wait(ctx context.Context) (*link.Message, error) {
	status, err := x.engine.await(ctx, x.ref, endsExpectation)
	if err != nil || status.Reply == "" {
		return nil, err
	}
	if x.wasEarlierPartys() {
		return nil, nil
	}
	reply, err := x.engine.Message(Ref{From: status.To, ID: status.Reply})
	// Once the reply is forgotten, its sender may use the id again, for anyone.
	if hop.CodeOf(err) == hop.NotFound || err == nil && (reply.To != x.ref.From || reply.InReplyTo != x.ref.ID) {
		return nil, nil
	}
	if x.shown = err == nil && !x.engine.missedDeadline(&reply); !x.shown {
		return nil, err
	}
	return &reply, nil
}

// missedDeadline reports whether a reply has run out of time before it was delivered or lent. Its sender
// is told that it failed, so a caller who got it now would get it twice after a retry.
func (e *Engine) missedDeadline(reply *link.Message) (missed bool) {
	if reply.Expires.IsZero() || reply.Expires.After(e.now()) {
		return false
	}
	err := e.find(Ref{From: reply.From, ID: reply.ID}, func(r store.Reader, identity *store.Identity) {
		record := r.Record(identity.Place)
		missed = !isSettled(r, identity) && (record == nil || !record.Lent)
	})
	return missed || err != nil
}

// wasEarlierPartys keeps a later party from getting a reply by repeating its request.
func (x *Expectation) wasEarlierPartys() (earlier bool) {
	err := x.engine.find(x.ref, func(r store.Reader, asked *store.Identity) {
		earlier = x.engine.rules().wasEarlierParty(r, x.ref.From, asked.StoredAt)
	})
	return earlier || err != nil
}

// Close ends the wait. A reply that was not handed over, or that a crash leaves parked, goes by its route.
func (x *Expectation) Close(taken bool) {
	e := x.engine
	if !taken || !x.shown {
		e.watches.change(x.ref, -1, -1)
	} else {
		defer e.watches.change(x.ref, -1, -1)
	}
	ctx := context.Background()
	err := e.update(ctx, func(c *change) error {
		c.endLoan(x.ref, taken && x.shown)
		return nil
	})
	e.warn(ctx, err, "settling a reply")
}

// endLoan settles a reply that was handed over, or sends it on its way.
func (c *change) endLoan(ref Ref, taken bool) {
	m, lent := c.lentReply(ref)
	switch {
	case !lent:
	case !taken:
		c.stir(m.Lane())
	default:
		c.publish(m)
		c.unpark(m)
		m.Lent, m.identity.Place = false, c.Append(handedOver, m.Record)
		c.PutIdentity(m.Ref(), m.identity)
		c.deliver(handedOver, entry{m.identity.Place.Number, m.Record})
	}
}

func (c *change) lentReply(ref Ref) (m message, lent bool) {
	asked := c.Identity(ref)
	if asked == nil || asked.Reply == "" {
		return m, false
	}
	m, err := c.parked(Ref{From: asked.To, ID: asked.Reply})
	return m, err == nil && m.Lent
}
