package engine

import (
	"time"

	"github.com/relay/relay/internal/store"
)

// maxCounted bounds the holds, and the gaps, that a summary looks at. A console asks for one every few seconds.
const maxCounted = 5000

// A Summary says which node this is, and how much on it waits for an operator.
type Summary struct {
	Node    string    `json:"node"`
	StoreID string    `json:"store_id"`
	Time    time.Time `json:"time"`
	Open    bool      `json:"open"`
	// Half is front or home at a member of a cluster.
	Half role `json:"half,omitempty"`
	// Problem is why the node cannot accept, if it cannot.
	Problem string `json:"problem,omitempty"`
	// Headroom is the free disk space above the floor, in bytes.
	Headroom    int64  `json:"headroom"`
	DeadLetters uint64 `json:"dead_letters"`
	HeldGroups  int    `json:"held_groups"`
	Gaps        int    `json:"gaps"`
	// Failing counts the messages that have had attempts without success and are still tried. MostTried names some.
	Failing   int              `json:"failing"`
	MostTried []FailingMessage `json:"most_tried"`
	// OldestHold and OldestGap are when the first of those began.
	OldestHold time.Time `json:"oldest_hold,omitzero"`
	OldestGap  time.Time `json:"oldest_gap,omitzero"`
	// Partial says that there may be more held groups, gaps or failing messages than were counted.
	Partial bool `json:"partial,omitempty"`
}

// Summary does bounded work, whatever the node holds.
func (e *Engine) Summary() (Summary, error) {
	s := Summary{Node: e.Node(), StoreID: e.StoreID(), Time: e.now().UTC(), Open: e.IsOpen(), Half: e.rules().role, Headroom: e.journal.Headroom()}
	if err := e.Ready(); err != nil {
		s.Problem = asError(err).Detail
	}
	err := e.view(func(r store.Reader) {
		s.DeadLetters = r.Count(store.DeadLetters)
		holds := 0
		for lane, hold := range r.Holds("") {
			if e.isHeldUp(lane, hold) {
				s.HeldGroups++
				s.OldestHold = earlier(s.OldestHold, hold.Since.Time())
			}
			if holds++; holds == maxCounted {
				break
			}
		}
		for lane := range r.Gaps("") {
			s.OldestGap = earlier(s.OldestGap, r.Group(lane).GapSince)
			if s.Gaps++; s.Gaps == maxCounted {
				break
			}
		}
		s.Failing, s.MostTried = e.failing(r)
		s.Partial = holds == maxCounted || s.Gaps == maxCounted || s.Failing == maxCounted
	})
	return s, err
}

// earlier takes a zero first for no time at all.
func earlier(first, other time.Time) time.Time {
	if first.IsZero() || other.Before(first) {
		return other
	}
	return first
}
