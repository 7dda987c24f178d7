package engine

import (
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// A DeferringSource is a source that has left records in a topic for later.
type DeferringSource struct{ Name, Topic string }

// DeferringSources lists those of a journal, whether or not they are still configured.
func DeferringSources(j *journal.Journal) (all []DeferringSource, err error) {
	err = j.View(func(r *journal.Reader) error {
		for _, key := range store.Read(r).CheckpointNames(link.SourceDeferred) {
			topic, name, _ := strings.Cut(strings.TrimPrefix(key, link.SourceDeferred), "/")
			all = append(all, DeferringSource{name, topic})
		}
		return nil
	})
	return all, unavailable(err)
}

// alsoFull tries the rest of a source's request once a message has exceeded a quota, and returns the first message
// of each further recipient without room. The source would otherwise offer it all again for each of them.
// The refusal undoes what is stored here.
func (c *change) alsoFull(arrivals []arrival, refused int, why error) (firsts []int) {
	if arrivals[refused].way != link.FromSource || hop.CodeOf(why) != hop.QuotaExceeded {
		return nil
	}
	full := map[string]bool{arrivals[refused].record.Envelope.To: true}
	anyTaken := refused > 0
	for i := refused + 1; i < len(arrivals); i++ {
		to := arrivals[i].record.Envelope.To
		if full[to] {
			continue
		}
		_, err := c.admit(&arrivals[i], !anyTaken)
		switch {
		case err == nil:
			anyTaken = true
		case hop.CodeOf(err) == hop.QuotaExceeded:
			full[to] = true
			firsts = append(firsts, i)
		default:
			return firsts
		}
	}
	return firsts
}

// ShowDeferred implements link.SourceIntake.
func (e *Engine) ShowDeferred(source string, deferred []link.Deferred) {
	c := e.links.get(linkName(Source, source))
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deferred = deferred
}

// Holder implements link.SourceIntake.
func (e *Engine) Holder(from, to string) (link.Holder, error) {
	rules := e.rules()
	taker := rules.takerOf(&store.Record{Envelope: hop.Envelope{From: from, To: to}})
	var passedOn store.Time
	err := e.view(func(r store.Reader) {
		// The name counts beside its taker, or a changed route could look like a change of party.
		passedOn = max(r.RemovedAt(to), r.RemovedAt(taker), rules.passedOnAt(r, taker))
	})
	if passedOn == stillPassing {
		return link.FirstHolder, err
	}
	return holderSince(passedOn), err
}

// LatestHolder implements link.SourceIntake.
func (e *Engine) LatestHolder() (latest link.Holder, outdated <-chan struct{}, err error) {
	outdated = e.enacted.Wait()
	err = e.view(func(r store.Reader) { latest = holderSince(r.LastRemoval()) })
	return latest, outdated, err
}

func holderSince(passedOn store.Time) link.Holder { return link.HolderSince(int64(passedOn)) }

// Recognises implements link.SourceIntake.
func (e *Engine) Recognises(m *link.Submission) (known, same bool, err error) {
	var identity *store.Identity
	err = e.view(func(r store.Reader) {
		id, _ := idFor(&m.Envelope, m.Author, r.Identity)
		identity = r.Identity(Ref{From: m.From, ID: id})
	})
	if identity == nil {
		return false, false, err
	}
	// A message without a group may have been given its agreement's.
	return true, identity.Digest == m.Payload.Digest() && (m.Group == "" || m.Group == identity.Group), err
}
