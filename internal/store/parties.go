package store

import "iter"

const (
	knownParties   Counter = "known-party/"
	removedParties Counter = "removed-party/"
)

// KnownParties yields the parties that the stored messages last agreed with, each with its generation.
func (r Reader) KnownParties() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for name := range r.countersUnder(knownParties) {
			if !yield(name, int(r.Count(knownParties+Counter(name)))-1) {
				return
			}
		}
	}
}

// KnowParty adds a party to those. A counter of zero is none, so it holds one more than the generation.
func (t Tx) KnowParty(name string, generation int) {
	t.SetCount(knownParties+Counter(name), uint64(generation)+1)
}

// RemoveParty takes a party out, and remembers when.
func (t Tx) RemoveParty(name string, at Time) {
	t.SetCount(knownParties+Counter(name), 0)
	t.SetCount(removedParties+Counter(name), uint64(at))
}

// RemovedAt returns when a party of some name was last removed, or zero.
func (r Reader) RemovedAt(name string) Time { return Time(r.Count(removedParties + Counter(name))) }

// SentBeforeRemoval is the highest number that a peer's queue had sent when a peer of that name was last removed.
func (q Queue) SentBeforeRemoval() Counter { return Counter("removed-peer/" + q) }
