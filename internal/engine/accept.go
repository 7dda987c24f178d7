package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Accept implements link.Intake. Payloads, ids, order state and checkpoints share one write: an id
// that survived a crash alone would make us discard the retry of a message that we had lost.
func (e *Engine) Accept(ctx context.Context, request link.Request) ([]hop.Receipt, error) {
	from, rules := origin{request.Way, request.Name}, e.rules()
	if from.way == link.FromPeer && !rules.hasPeer(from.name) || from.way != link.FromPeer && len(request.Outcomes) > 0 {
		return nil, hop.Errorf(hop.Forbidden, "%q is not a peer of this node", from.name)
	}
	// A source that was removed must not make dead letters of what it still reads.
	if _, known := rules.Sources[from.name]; from.way == link.FromSource && !known {
		return nil, hop.Errorf(hop.Forbidden, "%q is not a source of this node", from.name)
	}
	if err := rules.awaitRegrouping(ctx, from.way); err != nil {
		return nil, err
	}
	arrivals := make([]arrival, len(request.Messages))
	for i := range arrivals {
		var err error
		if arrivals[i], err = rules.prepare(from, &request.Messages[i]); err != nil {
			return nil, err
		}
		if request.Lot != 0 {
			arrivals[i].record.Account = store.LotAccount(request.Lot)
		}
		if len(arrivals[i].record.Data) > link.MaxInline {
			release, err := e.moveToFile(ctx, &arrivals[i])
			if err != nil {
				return nil, err
			}
			defer release()
		}
	}
	if err := e.judgeAhead(ctx, arrivals, request.Messages); err != nil {
		return nil, unavailable(err)
	}
	receipts, err := e.admitAll(ctx, request, arrivals)
	if err != nil && from.way != link.FromParty && len(arrivals) > 0 {
		e.countRefusal(from, err)
	}
	if err == nil && from.way == link.FromParty && rules.role == front {
		err = e.awaitOrder(ctx, arrivals, receipts)
	}
	return receipts, err
}

func (e *Engine) admitAll(ctx context.Context, request link.Request, arrivals []arrival) ([]hop.Receipt, error) {
	for i := range arrivals {
		if fault := arrivals[i].fault; fault != nil && request.Way == link.FromParty {
			return nil, &link.MessageError{Index: i, Err: fault}
		}
	}
	turn, err := e.awaitFanOut(ctx, arrivals)
	if err != nil {
		return nil, err
	}
	defer turn.Release()
	receipts := make([]hop.Receipt, len(arrivals))
	err = e.updateForCaller(ctx, func(c *change) (err error) {
		if err := c.moveCheckpoints(request.Checkpoints); err != nil {
			return err
		}
		c.takeOutcomes(request.Name, request.Outcomes)
		c.shareAmongFlows(&request, arrivals)
		for i := range arrivals {
			if receipts[i], err = c.admit(&arrivals[i], i == 0); err != nil {
				return &link.MessageError{Index: i, Err: err, AlsoFull: c.alsoFull(arrivals, i, err)}
			}
		}
		for _, key := range request.Assembled {
			c.DropFragments(key)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	e.countAccepted(arrivals, receipts)
	return receipts, nil
}

// Admissible reports what Accept would surely say to a party's message, so that its body need not
// be read. size is -1 if it is not known.
func (e *Engine) Admissible(asked *hop.Envelope, size int64) error {
	envelope, rules := *asked, e.rules()
	if envelope.Size = size; size > rules.MaxPayload {
		return rules.errTooLarge()
	}
	refusal := rules.authorise(origin{way: link.FromParty}, &envelope)
	if refusal == nil {
		var route *Route
		if route, refusal = rules.destination(&store.Record{Envelope: envelope}); refusal == nil && envelope.Size > link.MaxInline {
			refusal = route.admit(new(envelope))
		}
	}
	// A reply may have been asked for, and a repeat gets its receipt whatever has changed since.
	if refusal == nil {
		return nil
	}
	// A repeat's id may be in its payload. A small one needs no file, and so can wait for the real check.
	isSmall := 0 <= size && size <= link.MaxInline
	if envelope.InReplyTo != "" && (isSmall || e.mayBeAskedFor(envelope)) {
		return nil
	}
	if _, err := e.Status(Ref{From: envelope.From, ID: envelope.ID}); err == nil {
		return nil
	}
	return refusal
}

// admit decides on one message. Only a party hears a refusal; for the others the message is kept
// as failed, and only a lack of room is returned.
func (c *change) admit(a *arrival, firstOfRequest bool) (hop.Receipt, error) {
	if a.way == link.FromPeer && firstOfRequest {
		if err := c.checkOwed(a); err != nil {
			return hop.Receipt{}, err
		}
	}
	c.separateAuthors(a)
	receipt, owned, err := c.store(a, firstOfRequest)
	if code := hop.CodeOf(err); err == nil || a.way == link.FromParty || code == hop.DiskFull || code == hop.QuotaExceeded {
		return receipt, err
	}
	if a.refusal = err; owned {
		return c.keepFailed(a, asError(err)), nil
	}
	if err := c.checkRoom(a, firstOfRequest); err != nil {
		return receipt, err
	}
	return c.keepUnderAlias(a, asError(err)), nil
}

// store writes nothing before it refuses, except that it may forget an id whose time is up, or
// a dead letter that the message replaces.
// owned says that a refused message had the right to its identity, and that this is free.
func (c *change) store(a *arrival, firstOfRequest bool) (receipt hop.Receipt, owned bool, err error) {
	if a.fault != nil {
		return receipt, false, a.fault
	}
	record := &a.record
	request := c.requestAnsweredBy(a)
	if a.forbidden != nil {
		a.forbidden = c.authoriseAnswer(a, request)
	}
	if a.forbidden != nil && a.way == link.FromPeer {
		return receipt, false, a.forbidden
	}
	if a.copyID != "" && a.forbidden == nil {
		if known := c.Identity(Ref{From: record.Envelope.From, ID: a.copyID}); known != nil && known.Copy {
			return receipt, false, hop.Errorf(hop.RoutingLoop, "the message is a copy that this node has made, and would be copied for ever")
		}
	}
	if !a.fresh {
		known, err := c.takenID(a)
		if err != nil {
			return receipt, false, err
		}
		if known != nil {
			receipt, err = c.repeat(a, known)
			return receipt, false, err
		}
	}
	if a.forbidden != nil {
		return receipt, false, a.forbidden
	}
	c.replaceRejected(a)
	if err := c.checkRoom(a, firstOfRequest); err != nil {
		return receipt, false, err
	}
	c.directReply(record, request)
	if err := c.checkWrittenFor(a); err != nil {
		// The earlier party has had the original, so nothing in its group need wait for a replay.
		record.Apart = record.Envelope.Derived == hop.Replay
		return receipt, true, err
	}
	m := c.newMessage(a)
	c.judged = a.judged
	if m.Position == 0 {
		err = c.place(m)
	} else {
		err = c.putBack(m)
	}
	if err != nil {
		return receipt, true, err
	}
	c.takeCharge(record)
	c.count(c.rules.routeOf(record), LinkCounts{Accepted: 1})
	c.noteReply(record, request)
	c.setDeadlines(a)
	return receiptOf(record.Ref(), m.identity, hop.Stored), true, nil
}

// create stores a message of the engine's own making, unless it has done so before.
func (c *change) create(record store.Record) hop.Receipt { return c.createAsOf(record, 0) }

// createAsOf is create for a message that every hop is to take as written at an earlier time.
func (c *change) createAsOf(record store.Record, writtenAt store.Time) hop.Receipt {
	a := &arrival{origin: origin{way: fromNode}, record: record, writtenAt: writtenAt, terms: c.rules.terms(record.Envelope.From, record.Envelope.To)}
	receipt, _ := c.admit(a, true) // only a lack of room is returned, and it needs none
	return receipt
}

// remembered returns the identity under ref if its id is still taken.
func (c *change) remembered(ref Ref) *store.Identity {
	identity := c.ProbeIdentity(ref)
	switch {
	case identity == nil:
		return nil
	case identity.Lost:
		c.Forget(ref, identity)
	case c.rules.remembers(c.Reader, ref, identity, c.now):
		return identity
	default:
		c.endWindow(ref, identity)
	}
	c.Add(store.RevivedIdentities, 1)
	return nil
}

func (r *rules) remembers(in store.Reader, ref Ref, identity *store.Identity, now store.Time) bool {
	return r.terms(ref.From, identity.To).covers(in, ref.From, identity.Age, now) || !isSettled(in, identity)
}

// covers reports whether a message of some age is within the duplicate window.
func (c *clause) covers(in store.Reader, from string, age store.Age, now store.Time) bool {
	var newer uint64
	if c.Window.Count > 0 {
		newer = in.Count(store.Accepted(from)) - age.Ordinal
	}
	return c.Window.Remembers(now.Sub(age.StoredAt), newer)
}

func isSettled(in store.Reader, identity *store.Identity) bool {
	return identity.Place.Area == store.Gone || identity.Place.Area == store.Queued && in.IsSettled(identity.Place)
}

func (c *change) repeat(a *arrival, known *store.Identity) (hop.Receipt, error) {
	ref, envelope := a.record.Ref(), &a.record.Envelope
	// A copy bears its sender's name, but what became of it is only for the subscriber to know.
	if known.Copy && envelope.Derived == "" {
		return hop.Receipt{}, hop.Errorf(hop.IDConflict, "node %q has given this id to a message of its own making", c.engine.Node())
	}
	if err := store.IdentityOf(envelope).Content().Repeats(known.Content()); err != nil {
		return hop.Receipt{}, err
	}
	if a.way == link.FromParty {
		if err := checkSameTenure(&a.record, known); err != nil {
			return hop.Receipt{}, err
		}
	}
	status := c.engine.status(c.Reader, ref, known)
	switch {
	case a.way != link.FromPeer:
		// The repeat of a message that waits for its turn would overtake it. Dropping a repeat is always allowed.
		flagged := a.way != fromNode && a.terms.FlagDuplicates && envelope.Idempotent && known.Idempotent && !c.mayAwaitTurn(a, known, status.State)
		if flagged && a.forbidden == nil && c.checkRoom(a, true) == nil {
			c.create(derive(&a.record, hop.Repeat, rand.Text()))
		}
	// The shortest loop has two hops. A message that left here for a peer has been round one.
	case envelope.Hops >= known.Hops+2 && known.Place.Queue().LeadsToPeer() && !status.State.Final():
		return hop.Receipt{}, hop.Errorf(hop.RoutingLoop, "the message came back to node %q", c.engine.Node())
	default:
		c.remind(a.record.Via, ref, known, status)
	}
	status.Duplicate = true
	return status.Receipt, nil
}

// mayAwaitTurn reports whether a message waits for a missing number here, or may do so at a later hop.
func (c *change) mayAwaitTurn(a *arrival, known *store.Identity, state hop.State) bool {
	if known.Sequence == 0 || state == hop.Delivered {
		return false
	}
	route := c.rules.routeOf(&a.record)
	return known.Place.Area == store.Waiting || known.Place.Queue().LeadsToPeer() || route != nil && route.Kind == PeerLink
}

// remind sees to it that a peer which sent a message again learns its outcome: the peer may have
// lost the first one, or be another than the first.
func (c *change) remind(peer string, ref Ref, known *store.Identity, status Status) {
	if status.State.Final() || known.Overdue {
		c.owe(peer, outcomeOf(status, known))
	}
	if status.State != hop.Delivered && peer != known.Via && !slices.Contains(known.Watchers, peer) {
		if known.Watchers = append(known.Watchers, peer); len(known.Watchers) == 1 {
			c.Add(store.WatchedIdentities, 1)
		}
		c.PutIdentity(ref, known)
	}
}

func (c *change) newMessage(a *arrival) message {
	if a.record.Via == "" {
		c.stamp(a)
	}
	m := message{&a.record, store.IdentityOf(&a.record.Envelope)}
	m.StoredAt, m.identity.StoredAt, m.identity.Via = c.now, c.now, m.Via
	m.identity.Author, m.identity.AuthorLane = a.author, a.authorLane
	m.identity.Tenure = m.Tenure
	// Two parties without rights could otherwise invite each other without end.
	m.identity.ReplyWanted = m.identity.ReplyWanted && !a.onlyInvited
	m.Use = c.useOf(a)
	m.identity.Use = m.Use
	m.GatewayNotice = isGatewayNotice(&m.Envelope)
	m.identity.GatewayNotice = m.GatewayNotice
	m.Unjudged = true
	m.identity.Charge.Account = c.rules.idAccount(m.Record)
	if expires := c.rules.deadline(m.Record); !expires.IsZero() {
		m.identity.ExpiryTimer = c.timerDue(store.At(expires), store.ExpiryTimer)
	}
	// What the node makes in a sender's name must not push that sender's ids out of their window.
	var sent int64
	if a.terms.Window.Count > 0 && a.way != fromNode {
		sent = 1
	}
	// An id that does not count has an ordinal too, or a count that is set later would take it for the oldest.
	m.identity.Ordinal = c.Add(store.Accepted(m.Ref().From), sent)
	return m
}

// idAccount is charged for what is remembered of a message once it is settled. It may be empty.
func (r *rules) idAccount(record *store.Record) string {
	if r.role == home {
		return "" // a home's lots have no share for that
	}
	if record.Copy == nil {
		return record.IDAccount()
	}
	if s, _ := r.wayOf(record.Copy); s != nil {
		return copyIDsAccount(s.Party)
	}
	return ""
}

func (c *change) setDeadlines(a *arrival) {
	if expires := c.rules.deadline(&a.record); !expires.IsZero() {
		c.setTimer(store.At(expires), store.ExpiryTimer, a.record.Ref().Text())
	}
	if timeout := a.terms.ReceiptTimeout; timeout > 0 && hasLocalSender(&a.record) {
		c.setTimer(c.now.Add(timeout), store.ReceiptTimer, a.record.Ref().Text())
	}
	if route := c.rules.routeOf(&a.record); route != nil && route.Overdue.After > 0 {
		c.setTimer(c.now.Add(route.Overdue.After), store.OverdueTimer, a.record.Ref().Text())
	}
}

// dropDeadlines deletes the timers that would outlast a forgotten id, since nobody is charged for them.
func (c *change) dropDeadlines(ref Ref, identity *store.Identity) {
	drop := func(kind store.TimerKind, after time.Duration) {
		if due := identity.StoredAt.Add(after); due > c.now {
			c.DeleteTimer(store.Timer{Due: due, Kind: kind, Subject: ref.Text()})
		}
	}
	drop(store.ReceiptTimer, c.rules.terms(ref.From, identity.To).ReceiptTimeout)
	drop(store.OverdueTimer, c.rules.match(identity.To).overdueAfter())
}

func receiptOf(ref Ref, identity *store.Identity, state hop.State) hop.Receipt {
	return hop.Receipt{ID: ref.ID, From: ref.From, To: identity.To, State: state, Digest: identity.Digest}
}

func asError(err error) *hop.Error {
	if coded, ok := errors.AsType[*hop.Error](err); ok {
		return coded
	}
	return hop.Errorf(hop.Refused, "%v", err)
}
