package store

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// What only a home in a cluster keeps.
const (
	lotAccounts          = "lot/"
	awayCounters Counter = "away/"
)

// LotAccount returns the account of a lot of messages. These accounts sort as their numbers do.
func LotAccount(lot uint64) string { return fmt.Sprintf("%s%016x", lotAccounts, lot) }

// OldestLot returns the lowest lot that is charged with anything, or zero.
func (r Reader) OldestLot() (lot uint64) {
	for rest := range r.countersUnder(Usage(lotAccounts)) {
		lot, _ = strconv.ParseUint(rest, 16, 64)
		break
	}
	return lot
}

// Away returns the recipients that have left this home.
func (r Reader) Away() map[string]bool {
	away := map[string]bool{}
	for recipient := range r.countersUnder(awayCounters) {
		away[recipient] = true
	}
	return away
}

// SetAway adds a recipient to those, or takes it out.
func (t Tx) SetAway(recipient string, away bool) {
	var value uint64
	if away {
		value = 1
	}
	t.SetCount(awayCounters+Counter(recipient), value)
}

// LastOwed returns the position of the last outcome that was queued under each name that begins with
// prefix, by the rest of that name.
func (r Reader) LastOwed(prefix string) map[string]uint64 {
	last := map[string]uint64{}
	for rest := range r.countersUnder(outcomeTail(prefix)) {
		last[rest] = r.Count(outcomeTail(prefix + rest))
	}
	return last
}

// countersUnder yields what follows prefix in the names of the counters that are not zero.
func (r Reader) countersUnder(prefix Counter) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range r.raw.Counters(string(prefix)) {
			if !yield(strings.TrimPrefix(name, string(prefix))) {
				return
			}
		}
	}
}
