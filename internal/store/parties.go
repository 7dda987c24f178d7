package store

import "iter"

const knownParties Counter = "known-party/"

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

// ForgetParty takes a party out.
func (t Tx) ForgetParty(name string) { t.SetCount(knownParties+Counter(name), 0) }
