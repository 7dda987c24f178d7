package store

import "strings"

// PartyHistory is AlwaysOpen or HadParties. Format 1 lacks it.
const PartyHistory Counter = "party-history"

// The values of PartyHistory.
const (
	AlwaysOpen = 1
	HadParties = 2
)

// maxTraces bounds how many queues, and how many actions, ShowsParties looks at.
const maxTraces = 10_000

// ShowsParties looks for what only a party or a peer left behind in format 1. It says nothing of later
// formats, in which an open node's senders have accounts too. Names that begin with reserved are the node's own.
func (r Reader) ShowsParties(reserved string) bool {
	return r.countsForParties(reserved) || r.hasChannel() || r.queuesShowParties(reserved) || r.reloadsShowParties()
}

func (r Reader) countsForParties(reserved string) bool {
	for _, prefix := range []Counter{Usage("party/"), Usage("peer/"), outcomeTail(""), Queue("peer/").Tail()} {
		for name := range r.raw.Counters(string(prefix)) {
			if !strings.HasPrefix(name, string(prefix)+reserved) {
				return true
			}
		}
	}
	return false
}

// hasChannel looks for the checkpoints of the links to peers, over HTTP and over Kafka.
func (r Reader) hasChannel() bool {
	for _, prefix := range []string{"hop/", "kafka/peer/"} {
		for range r.rows(append(tableCheckpoints.key(), prefix...), "") {
			return true
		}
	}
	return false
}

// queuesShowParties looks at the latest record of each queue, which names its account even once it is settled.
func (r Reader) queuesShowParties(reserved string) bool {
	seen := 0
	for queue := range r.Queues() {
		for _, raw := range r.Records(queue, r.Count(queue.Tail())) {
			record := r.decodeInPlace(raw)
			if strings.HasPrefix(record.Account, "party/") || record.Via != "" && !strings.HasPrefix(record.Via, reserved) {
				return true
			}
		}
		seen++
		if seen == maxTraces {
			break
		}
	}
	return false
}

func (r Reader) reloadsShowParties() bool {
	for _, action := range r.Actions(0, maxTraces) {
		if action.Action == "reload" && (strings.Contains(action.Detail, " parties.") || strings.Contains(action.Detail, " peers.")) {
			return true
		}
	}
	return false
}
