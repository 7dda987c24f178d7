package engine

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// takeOutcomes applies what a peer reports. An outcome counts only from the link that carried the
// message; any other is passed over, since a peer that is owed one sends the message again.
func (c *change) takeOutcomes(peer string, outcomes []hop.Outcome) {
	if len(outcomes) == 0 {
		return
	}
	queue := store.Queue(linkName(PeerLink, peer))
	carried := readMarks(c.Reader, queue).carried()
	// Look-ups in the order of the keys, with no write between them, cost half as much.
	refs, identities := make([]Ref, len(outcomes)), make(map[Ref]*store.Identity, len(outcomes))
	for i, outcome := range outcomes {
		refs[i] = Ref{From: outcome.From, ID: outcome.ID}
	}
	for _, ref := range slices.SortedFunc(slices.Values(refs), Ref.Compare) {
		identities[ref] = c.Identity(ref)
	}
	records := c.Pick(queue)
	for i, outcome := range outcomes {
		ref, identity := refs[i], identities[refs[i]]
		switch {
		case identity == nil || identity.Digest != outcome.Digest:
		case isEarlierUse(outcome.Stamp, identity.Stamp, identity.Forgotten):
		case identity.Place.Queue() == queue && (identity.Place.Number <= carried || identity.State.Final()):
			c.takeOutcome(standIn(ref, identity), outcome, records.Record)
		default:
			c.takeOutcomeOfPostponed(peer, identity, outcome)
		}
	}
}

func (c *change) takeOutcome(m message, outcome hop.Outcome, recordAt func(number uint64) *store.Record) {
	identity := m.identity
	settled := identity.State.Final()
	if identity.State == hop.Delivered || settled && !outcome.State.Final() {
		return
	}
	identity.Beyond = c.tame(outcome.Trail)
	if outcome.State.Final() {
		identity.State = outcome.State
		record := recordAt(identity.Place.Number)
		if record != nil && !settled {
			c.settle(identity.Place.Queue(), entry{identity.Place.Number, record})
			c.SetHoldsBeyond(identity, record.Grouped() && record.Back == "" && mayBeRetried(outcome))
		}
		if record != nil && outcome.State == hop.Delivered {
			c.noteDelivered(record, identity)
		}
		if identity.HoldsBeyond && !mayBeRetried(outcome) {
			c.SetHoldsBeyond(identity, false)
		}
	} else if slices.ContainsFunc(identity.Beyond, func(e hop.Event) bool { return e.Event == eventOverdue }) {
		identity.Overdue = true
	}
	if identity.State == hop.Failed || identity.Overdue {
		c.trouble(m.Ref(), identity)
	}
	c.PutIdentity(m.Ref(), identity)
	c.reportState(m)
}

// mayBeRetried reports whether an outcome tells of a dead letter that an operator can still have delivered.
// No retry delivers one that came round a loop, and mending that loop takes a change of routes.
func mayBeRetried(outcome hop.Outcome) bool {
	isOver := func(e hop.Event) bool { return e.Event == eventDiscarded || e.Code == hop.RoutingLoop }
	return outcome.State == hop.Failed && !slices.ContainsFunc(outcome.Trail, isOver)
}

const (
	// maxRetold bounds the outcomes that are told again when a channel starts over.
	maxRetold = 20_000
	// troubledPerView is how many troubled messages are looked through at a time for those.
	troubledPerView = 2000
)

// retellMended repeats the news of a peer's messages that were delivered after they had failed. A peer
// that lost it would never ask: it sends again only what has no final outcome.
func (e *Engine) retellMended(ctx context.Context, peer string) error {
	mended, err := e.findMended(ctx, peer)
	if err != nil || len(mended) == 0 {
		return err
	}
	if len(mended) >= maxRetold {
		e.log.Warn().Str("link", linkName(PeerLink, peer)).Int("told", len(mended)).
			Msg("too many messages were delivered after a retry to tell of all again; a peer that was rolled back may show some as failed")
	}
	return e.update(ctx, func(c *change) error {
		if control := e.links.get(linkName(PeerLink, peer)); control != nil {
			c.RetellOutcomes(peer, mended)
			c.OnSync(control.owed.Fire)
		}
		return nil
	})
}

func (e *Engine) findMended(ctx context.Context, peer string) (mended []hop.Outcome, err error) {
	var after Ref
	for more := true; more && err == nil && len(mended) < maxRetold; {
		if ctx.Err() != nil {
			return nil, unavailable(ctx.Err())
		}
		seen := 0
		err = e.view(func(r store.Reader) {
			for ref, raw := range r.Identities(store.TroubledIndex, "", after) {
				if identity := r.DecodeIdentity(raw); identity.Via == peer {
					if status := e.status(r, ref, identity); status.State == hop.Delivered {
						mended = append(mended, outcomeOf(status, identity))
					}
				}
				after = ref
				seen++
				if seen == troubledPerView {
					break
				}
			}
		})
		more = seen == troubledPerView
	}
	return mended, err
}

// tame bounds a trail that a peer wrote, and leaves nothing in it that JSON cannot carry.
func (c *change) tame(trail []hop.Event) []hop.Event {
	trail = shorten(slices.Clone(trail), maxTrail)
	for i, e := range trail {
		if e.At = e.At.UTC(); e.At.Year() < 1 || e.At.Year() > 9999 {
			e.At = time.Time{}
		}
		trail[i] = hop.Event{
			Node: clip(e.Node, maxNameInTrail), Event: clip(e.Event, maxWordInTrail), At: e.At,
			Code: hop.Code(clip(string(e.Code), maxWordInTrail)), Reason: clip(e.Reason, maxReason),
		}
	}
	return trail
}

// Outcomes returns the outcomes that are owed to a configured peer, or to a node Behind one.
func (e *Engine) Outcomes(peer string) link.Outcomes {
	return outcomeQueue{e, peer, &e.links.get(linkName(PeerLink, peerOf(peer))).owed}
}

type outcomeQueue struct {
	engine *Engine
	peer   string
	owed   *wake.Signal
}

func (q outcomeQueue) Ready(after uint64) <-chan struct{} {
	changed, owes := q.owed.Wait(), true
	// If the journal cannot be read, Next says why.
	_ = q.engine.view(func(r store.Reader) { owes = r.OwesOutcomes(q.peer, after) })
	if owes {
		return fired()
	}
	return changed
}

func (q outcomeQueue) Next(after uint64, maxBytes int) (outcomes []hop.Outcome, through uint64, err error) {
	err = q.engine.view(func(r store.Reader) { outcomes, through = r.Outcomes(q.peer, after, maxBytes) })
	return outcomes, through, err
}

func (q outcomeQueue) Confirmed() (through uint64, err error) {
	err = q.engine.view(func(r store.Reader) { through = r.ConfirmedOutcomes(q.peer) })
	return through, err
}

func (q outcomeQueue) Confirm(ctx context.Context, through uint64) error {
	return q.engine.update(ctx, func(c *change) error {
		c.ConfirmOutcomes(q.peer, through)
		return nil
	})
}
