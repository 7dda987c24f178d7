package store

import (
	"iter"
	"strings"
)

// A Pair is a sender and one of its recipients. Their backlog is counted in one account, which the
// configuration chooses. So that account may no longer be the one that their records name.
type Pair struct {
	From, To string
	Tenure   Tenure
}

// PairOf returns whom a RecipientAccount is for. It is false for all but those of parties and other local senders.
func PairOf(account string) (Pair, bool) {
	whole, to, hasRecipient := strings.Cut(account, recipientMark)
	whole, tenure := cutTenure(whole)
	kind, name, _ := strings.Cut(whole, "/")
	from, _, _ := strings.Cut(name, "\x00")
	return Pair{from, to, tenure}, hasRecipient && (kind == "party" || kind == "sender")
}

// PairAccounts yields the pairs that had a backlog at the last sync, each with the account that counts it.
func (r Reader) PairAccounts() iter.Seq2[Pair, string] {
	return func(yield func(Pair, string) bool) {
		for account := range r.countersUnder(Usage("")) {
			pair, ok := PairOf(account)
			if ok && !yield(pair, account) {
				return
			}
		}
	}
}

// MoveUsage moves all that is charged to one RecipientAccount to another.
func (t Tx) MoveUsage(from, to string) {
	bytes := t.raw.Count(string(Usage(from)))
	add := func(account string, delta int64) {
		whole, _, _ := strings.Cut(account, recipientMark)
		t.Add(Usage(whole), delta)
		t.Add(Usage(account), delta)
	}
	add(from, -bytes)
	add(to, bytes)
}
