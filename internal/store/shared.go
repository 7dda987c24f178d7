package store

import "iter"

// The copies of a message share one row with its payload. Like a file, the row lives for as long as an
// unsettled or uncopied record or a Retained entry refers to it.

// SharedNumbers numbers the shared payloads.
const SharedNumbers Counter = "shared"

// SharedReferences counts what needs a shared payload.
func SharedReferences(number uint64) Counter { return Counter("shared/" + decimal(number)) }

// Share stores a payload, and returns the number for Record.Shared. The same change must keep such a record.
func (t Tx) Share(data []byte) uint64 {
	number := t.Add(SharedNumbers, 1)
	t.tx.Set(tableShared.key().number(number), data)
	return number
}

// sharedPayload is nil for one that damage has taken.
func (r Reader) sharedPayload(number uint64) []byte {
	return r.raw.Get(tableShared.key().number(number))
}

// SharedPayloads yields their numbers, from first on.
func (r Reader) SharedPayloads(first uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		cursor := r.numbered(tableShared.key(), first)
		defer cursor.Close()
		for cursor.Next() && yield(lastNumber(cursor.Key())) {
		}
	}
}

// KeepShared adds a reference to a shared payload, unless number is zero.
func (t Tx) KeepShared(number uint64) {
	if number != 0 {
		t.Add(SharedReferences(number), 1)
	}
}

// DropPayload takes away a record's reference to its payload, if that lies apart from it.
func (t Tx) DropPayload(record *Record) {
	if t.dropFile(record.File); record.Shared != 0 {
		t.dropShared([]Span{{First: record.Shared, Last: record.Shared}})
	}
}

// dropShared takes away a reference for each time that a number is in the spans.
func (t Tx) dropShared(spans []Span) {
	var unused []Span
	for number := range Numbers(spans) {
		if t.Add(SharedReferences(number), -1) == 0 {
			unused = append(unused, Span{First: number, Last: number})
		}
	}
	for _, span := range Join(unused) {
		t.DeleteShared(span)
	}
}

// DeleteShared deletes shared payloads that nothing refers to.
func (t Tx) DeleteShared(span Span) {
	t.deleteSpan(tableShared.key(), span)
	t.tx.Shred(tableShared.key().number(span.First), tableShared.key().number(span.Last+1))
}
