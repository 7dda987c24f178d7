package engine

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// noteFailedAttempt puts an attempt that the caller has counted in the trail, and lists the message
// as failing until it is settled or dead. The caller stores the message.
func (c *change) noteFailedAttempt(m message, reason string) {
	c.note(m, c.event(eventRetrying, hop.Errorf("", "attempt %d: %s", m.Attempts(), reason)))
	c.List(store.FailingIndex, m.Ref())
}

// rewrite stores a message where it lies.
func (c *change) rewrite(m message) {
	c.PutRecord(m.identity.Place, m.Record)
	c.PutIdentity(m.Ref(), m.identity)
}

// reportAttempt tells a sender behind a peer of the first, second, fourth, eighth attempt and so on.
func (c *change) reportAttempt(m message) {
	if bits.OnesCount(uint(m.Attempts())) == 1 {
		c.reportState(m)
	}
}

// unlistFailing ends what noteFailedAttempt began.
func (c *change) unlistFailing(record *store.Record) {
	if record.Attempts() > 0 {
		c.Unlist(store.FailingIndex, record.Ref())
	}
}

// A FailingMessage has had attempts without success, and is still being tried.
type FailingMessage struct {
	Ref
	To       string `json:"to"`
	Link     string `json:"link"`
	Attempts int    `json:"attempts"`
	// Error is how the latest attempt ended.
	Error string `json:"error"`
}

// A summary names maxNamed failing messages. One sender gets only a few of those places, so that it hides no other.
const (
	maxNamed          = 12
	maxNamedPerSender = 3
)

// noID matches no message, so a search for it lands on the first of each sender.
var noID = store.IDStart{Whole: true}

// failing counts the failing messages, up to maxCounted, and names those that have been tried most.
func (e *Engine) failing(r store.Reader) (count int, named []FailingMessage) {
	type candidate struct {
		ref    Ref
		events int
	}
	var candidates []candidate
	for ref, raw := range r.Identities(store.FailingIndex, "", Ref{}) {
		candidates = append(candidates, candidate{ref, len(r.DecodeIdentity(raw).Events)})
		if len(candidates) == maxCounted {
			break
		}
	}
	count = len(candidates)
	if count == maxCounted {
		// The list is sorted by sender, so the first sender's messages may be all that was counted.
		last := candidates[count-1].ref
		for ref, raw := range r.IdentitiesAround(store.FailingIndex, "", noID, last) {
			candidates = append(candidates, candidate{ref, len(r.DecodeIdentity(raw).Events)})
			if len(candidates) == 2*maxCounted {
				break
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.events, a.events) })
	named = []FailingMessage{}
	places := map[string]int{}
	for _, c := range candidates {
		if len(named) == maxNamed || places[c.ref.From] == maxNamedPerSender {
			continue
		}
		places[c.ref.From]++
		d := e.detail(r, c.ref, r.Identity(c.ref))
		m := FailingMessage{Ref: c.ref, To: d.To, Link: d.Link, Attempts: d.Failures}
		for _, event := range d.Trail {
			if event.Event == eventRetrying {
				m.Error = event.Reason
			}
		}
		named = append(named, m)
	}
	return count, named
}
