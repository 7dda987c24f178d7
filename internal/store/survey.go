package store

import (
	"bytes"
	"fmt"
	"iter"
	"strings"

	"github.com/relay/relay/journal"
)

// What follows serves those who check or mend a whole store, and cannot trust one table to tell of another.

// AllRecords yields every record of an area beyond a place, in the order of their keys.
func (r Reader) AllRecords(area Area, after *Place) iter.Seq2[Place, *Record] {
	return func(yield func(Place, *Record) bool) {
		prefix := Place{Area: area}.key()[:1]
		lower := prefix
		if after != nil {
			lower = append(after.key(), 0)
		}
		cursor := r.raw.Range(lower, prefix.end())
		defer cursor.Close()
		for cursor.Next() {
			place, _ := placeOf(cursor.Key())
			if !yield(place, r.Decode(cursor.Value())) {
				return
			}
		}
	}
}

// RecordWithFile returns the record that a key of the journal holds, if it holds one whose payload is in a file.
func (r Reader) RecordWithFile(k, value []byte) *Record {
	if _, placed := placeOf(k); !placed && table(k[0]) != tableUncopied {
		return nil
	}
	_, rest := r.split(value)
	if record, _ := unpack[Record](r, rest); record.File != "" {
		return record
	}
	return nil
}

// placeOf undoes Place.key.
func placeOf(k []byte) (p Place, ok bool) {
	name := k[1:]
	switch table(k[0]) {
	case tableQueues:
		p.Area, name = Queued, name[min(len(name), 4):]
	case tableParked:
		p.Area = Parked
	case tableWaiting:
		p.Area = Waiting
	default:
		return p, false
	}
	if len(name) < 9 {
		return p, false
	}
	p.Name, p.Number = trimName(name[:len(name)-8]), lastNumber(k)
	return p, true
}

// Derived yields the counters that follow from the records and identities, and are not zero.
// SharedReferences are left out, being as many as the messages: go by SharedPayloads.
func (r Reader) Derived() iter.Seq[Counter] {
	return func(yield func(Counter) bool) {
		for _, prefix := range []Counter{Usage(""), Remembered(""), FileReferences(""), HeldLanes, WatchedIdentities, DeadLetters, copyCounters} {
			for name := range r.raw.Counters(string(prefix)) {
				if !yield(Counter(name)) {
					return
				}
			}
		}
	}
}

// AllFragments yields the payloads that are arriving in pieces.
func (r Reader) AllFragments() iter.Seq2[string, *Fragments] {
	return named[string, Fragments](r, tableFragments.key(), "")
}

// FragmentsUnder is AllFragments for the keys that begin with a prefix.
func (r Reader) FragmentsUnder(prefix string) iter.Seq2[string, *Fragments] {
	return named[string, Fragments](r, append(tableFragments.key(), prefix...), "")
}

// NameQueue lists a queue among Queues.
func (t Tx) NameQueue(q Queue) { t.tx.Set(tableQueueNames.key().name(string(q))) }

var tableNames = map[table]string{
	tableActions: "operators' actions", tableAcks: "acknowledged leases", tableCheckpoints: "marks and offsets",
	tableDead: "the list of dead letters", tableFragments: "fragments", tableGroups: "numbered groups", tableGaps: "the list of gaps",
	tableHolds: "held groups", tableIdentities: "ids", tableRetained: "retention", tableRemembered: "retention",
	tableLeases: "leases", tableQueueNames: "the list of queues", tableOutcomes: "outcomes for peers", tableParked: "parked messages",
	tableQueues: "queues", tableSettled: "what was settled", tableForwarded: "what was forwarded", tableLinks: "paused links",
	tableTimers: "timers", tableLooseFiles: "unused files", tableWaiting: "waiting messages", tableTroubled: "the list of failures",
	tableSubscriptions: "subscriptions", tableMisses: "what subscriptions missed",
	tableUncopied: "messages that subscriptions have yet to judge", tableArrears: "what subscriptions have yet to judge",
	tableUsedIDs:  "ids that gateways may remember",
	tableEvidence: "signed receipts", tableShared: "the payloads of copies", tableFailing: "the list of failing messages",
}

// DescribeKey says in words what a key holds.
func DescribeKey(k []byte) string {
	if len(k) == 0 {
		return "the end"
	}
	what, known := tableNames[table(k[0])]
	if !known {
		return "counters"
	}
	if place, ok := placeOf(k); ok {
		return fmt.Sprintf("%s (%q, number %d)", what, strings.ReplaceAll(place.Name, "\x00", " "), place.Number)
	}
	if table(k[0]) == tableIdentities {
		ref := ParseRef(string(bytes.TrimSuffix(k[1:], []byte{0})))
		return fmt.Sprintf("%s (%q from %q)", what, ref.ID, ref.From)
	}
	return what
}

// DescribeRange says in words what a range of keys holds.
func DescribeRange(keys journal.KeyRange) string {
	if len(keys.After) == 0 {
		return "before " + DescribeKey(keys.Before)
	}
	return "between " + DescribeKey(keys.After) + " and " + DescribeKey(keys.Before)
}
