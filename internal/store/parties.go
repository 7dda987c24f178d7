package store

import (
	"hash/fnv"
	"iter"
)

const (
	knownParties   Counter = "known-party/"
	removedParties Counter = "removed-party/"
	partyQueues    Counter = "party-queue/"
	lastQueues     Counter = "last-party-queue/"
)

// ReadersFollowed is the checkpoint that the engine writes with the list of parties, even if that is empty.
// It holds a digest of the rights which the mailboxes agree with.
const ReadersFollowed = "engine/readers"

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

// KnowParty adds a party to those, with the queue that its route leads to. A counter of zero is none, so it
// holds one more than the generation.
func (t Tx) KnowParty(name string, generation int, queue Queue) {
	t.SetCount(knownParties+Counter(name), uint64(generation)+1)
	t.SetCount(partyQueues+Counter(name), queue.hash())
	put(t, spareParties().name(name), &spareParty{uint64(generation) + 1, queue.hash()})
}

// A spareParty repeats a known party's counters in another table, since nothing else could tell the party
// from its successor after damage. Unlike those, it is written at every start, and so is in a recent file.
type spareParty struct {
	Known uint64 `cbor:"1,keyasint"`
	Queue uint64 `cbor:"2,keyasint"`
}

func spareParties() key { return append(tableCheckpoints.key(), "engine/party/"...) }

// RecoverParties puts back the known parties of which only the spare is left, and returns how many those were.
func (t Tx) RecoverParties() (recovered int) {
	for name, spare := range named[string, spareParty](t.Reader, spareParties(), "") {
		if t.Count(knownParties+Counter(name)) == 0 {
			t.SetCount(knownParties+Counter(name), spare.Known)
			t.SetCount(partyQueues+Counter(name), spare.Queue)
			recovered++
		}
	}
	return recovered
}

// HadOtherQueue reports whether the route of a known or outlasted party led to another queue than this one.
func (r Reader) HadOtherQueue(name string, queue Queue) bool {
	known := r.Count(partyQueues + Counter(name))
	return known != 0 && known != queue.hash()
}

// hash fits a counter, and is never zero.
func (q Queue) hash() uint64 {
	sum := fnv.New64a()
	sum.Write([]byte(q))
	return sum.Sum64()>>2 + 1
}

// RemoveParty takes a party out, and remembers when. lasting is the queue that goes on delivering for its name, or "".
func (t Tx) RemoveParty(name string, at Time, lasting Queue) {
	var hash uint64
	if lasting != "" {
		hash = lasting.hash()
	}
	if t.Count(knownParties+Counter(name)) != 0 {
		t.SetCount(lastQueues+Counter(name), t.Count(partyQueues+Counter(name)))
	}
	t.SetCount(knownParties+Counter(name), 0)
	t.tx.Delete(spareParties().name(name))
	t.SetCount(partyQueues+Counter(name), hash)
	t.SetCount(removedParties+Counter(name), uint64(at))
}

// LeftOtherQueue reports whether the route of a name's last removed party led to another queue than this one.
func (r Reader) LeftOtherQueue(name string, queue Queue) bool {
	left := r.Count(lastQueues + Counter(name))
	return left != 0 && left != queue.hash()
}

// WasOutlasted reports whether a name is no party's now, and a queue went on delivering when its last party was removed.
func (r Reader) WasOutlasted(name string) bool {
	return r.Count(knownParties+Counter(name)) == 0 && r.Count(partyQueues+Counter(name)) != 0
}

// RemovedAt returns when a party of some name was last removed or, if another has taken the name since, when that was.
// It is zero if none was removed.
func (r Reader) RemovedAt(name string) Time { return Time(r.Count(removedParties + Counter(name))) }

// LastRemoval returns the latest RemovedAt of any name.
func (r Reader) LastRemoval() (last Time) {
	for name := range r.countersUnder(removedParties) {
		last = max(last, r.RemovedAt(name))
	}
	return last
}

// HadSource is 1 once a source has had the right to send under a name.
func HadSource(name string) Counter { return Counter("had-source/" + name) }

// SentBeforeRemoval is the highest number that a peer's queue had sent when a peer of that name was last removed.
func (q Queue) SentBeforeRemoval() Counter { return Counter("removed-peer/" + q) }
