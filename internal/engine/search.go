package engine

import (
	"iter"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// List returns a sender's messages, or everyone's if from is "", in the order of their ids.
func (e *Engine) List(from string, query Query) (Page[Status], error) {
	return search(e, from, &query, from != "", func(r store.Reader, ref Ref, identity *store.Identity) *Status {
		// What subscribers do with their copies is not for the sender to see, nor what an earlier party of its name sent.
		if identity.Copy || e.rules().wasEarlierSender(r, ref.From, identity) {
			return nil
		}
		if status := e.status(r, ref, identity); query.takesStatus(&status) {
			return &status
		}
		return nil
	})
}

// Search is List for an operator, and heeds the query's Standing too.
func (e *Engine) Search(from string, query Query) (Page[Detail], error) {
	return search(e, from, &query, false, func(r store.Reader, ref Ref, identity *store.Identity) *Detail {
		// A detail costs a read of the record, payload and all.
		if !query.Standing.allows(r, identity) {
			return nil
		}
		if query.State != "" || query.Overdue {
			if status := e.status(r, ref, identity); !query.takesStatus(&status) {
				return nil
			}
		}
		if detail := e.detail(r, ref, identity); query.Standing == "" || detail.Standing == query.Standing {
			return detail
		}
		return nil
	})
}

// search fills a page with what pick makes of the identities that the query takes. Only ids are
// indexed, since another key for each message would slow intake; so the cheapest tests come first.
// forSender passes over an earlier party's ids. They do not count as work, since a page must not end at one.
func search[T any](e *Engine, from string, query *Query, forSender bool, pick func(store.Reader, Ref, *store.Identity) *T) (Page[T], error) {
	return page(e, query.Paging, func(r store.Reader, after string) iter.Seq2[string, *T] {
		return func(yield func(string, *T) bool) {
			rules := e.rules()
			hides := forSender && rules.hadEarlierParty(r, from)
			for ref, raw := range r.IdentitiesAround(query.index(), from, query.idStart(), store.ParseRef(after)) {
				if hides && rules.wasEarlierSender(r, from, r.DecodeIdentity(raw)) {
					continue
				}
				var item *T
				if query.mayTake(ref, raw) {
					if identity := r.DecodeIdentity(raw); query.takes(ref, identity) {
						item = pick(r, ref, identity)
					}
				}
				if !yield(ref.Text(), item) {
					return
				}
			}
		}
	})
}

func (q *Query) index() store.Index {
	switch {
	case q.Standing == Dead:
		return store.DeadIndex
	case q.State == hop.Failed || q.Overdue:
		return store.TroubledIndex
	}
	return store.FullIndex
}

func (q *Query) idStart() store.IDStart {
	text, _, wild := strings.Cut(string(q.ID), "*")
	return store.IDStart{Text: text, Whole: q.ID != "" && !wild}
}

// Walks reports whether the query may have to look at every id.
func (q *Query) Walks() bool { return q.index() == store.FullIndex && q.idStart().Text == "" }

func (q *Query) mayTake(ref Ref, raw store.RawIdentity) bool {
	at := raw.StoredAt.Time()
	return (q.ID == "" || q.ID.Match(ref.ID)) && !at.Before(q.Since) && (q.Until.IsZero() || at.Before(q.Until)) &&
		raw.MayHold(q.To) && raw.MayHold(q.Group) && raw.MayHold(q.Conversation) && (ref.From == q.Party || raw.MayHold(q.Party))
}

func (q *Query) takes(ref Ref, identity *store.Identity) bool {
	fits := func(wanted, text string) bool { return wanted == "" || wanted == text }
	return fits(q.To, identity.To) && fits(q.Group, identity.Group) && fits(q.Conversation, identity.Conversation) &&
		(fits(q.Party, ref.From) || q.Party == identity.To)
}

func (q *Query) takesStatus(status *Status) bool {
	return (q.State == "" || status.State == q.State) && (!q.Overdue || status.Overdue)
}

// allows reports whether a message can have the standing, as far as its place tells.
func (s Standing) allows(r store.Reader, identity *store.Identity) bool {
	switch s {
	case Waiting:
		return identity.Place.Area == store.Waiting
	case Parked, Retrying, Dead:
		return identity.Place.Area == store.Parked
	case Queued, Settled:
		return isSettled(r, identity) == (s == Settled)
	}
	return true
}
