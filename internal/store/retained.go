package store

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/relay/relay/hop"
)

// Retained is what to delete at some time: settled records, or later the runs that tell of them.
type Retained struct {
	Queue Queue  `cbor:"1,keyasint"`
	Spans []Span `cbor:"2,keyasint"`
	// Files and Shared name a payload once for each of the records that refers to it.
	Files  []string `cbor:"3,keyasint,omitempty"`
	Shared []Span   `cbor:"5,keyasint,omitempty"`
	// Stage is that of the runs, and zero for records.
	Stage Stage `cbor:"4,keyasint,omitempty"`
	// Bytes is the entry's part of RetainedBytes.
	Bytes int64 `cbor:"20,keyasint,omitempty"`
	// Sender has sent all the records. It is empty if they are from several, or if that is not known.
	Sender string `cbor:"21,keyasint,omitempty"`

	Due Time `cbor:"-"`
	key key
}

// Add takes a settled record, and its reference to its payload.
func (r *Retained) Add(number uint64, record *Record) {
	if from := record.Ref().From; len(r.Spans) == 0 {
		r.Sender = from
	} else if from != r.Sender {
		r.Sender = ""
	}
	r.Spans = append(r.Spans, Span{First: number, Last: number})
	r.Bytes += record.ownSpace()
	if record.File != "" {
		r.Files = append(r.Files, record.File)
	}
	switch last := len(r.Shared) - 1; {
	case record.Shared == 0:
	case last >= 0 && r.Shared[last].Last+1 == record.Shared:
		r.Shared[last].Last++
	default:
		r.Shared = append(r.Shared, Span{First: record.Shared, Last: record.Shared})
	}
}

// leastRecordSpace is less than what the key, the digest and the numbers of any record take.
const leastRecordSpace = 64

// ownSpace is about what deleting a record gives back; the journal does not compress. It errs on the low side,
// since a backlog may grow into that space. So a payload that lies apart counts for the original, and for none of its copies or replays.
func (r *Record) ownSpace() int64 {
	space := int64(leastRecordSpace + EnvelopeSize(&r.Envelope) + r.slimmedText)
	replayedHere := r.Envelope.Derived == hop.Replay && r.Via == ""
	if r.Copy != nil && (r.File != "" || r.Shared != 0) || replayedHere && r.File != "" {
		return space
	}
	return space + r.Envelope.Size
}

// Absorb takes all of another entry of the same queue and stage.
func (r *Retained) Absorb(other *Retained) {
	r.Spans, r.Files, r.Shared = append(r.Spans, other.Spans...), append(r.Files, other.Files...), append(r.Shared, other.Shared...)
	r.Bytes += other.Bytes
	if other.Sender != r.Sender {
		r.Sender = ""
	}
}

// A Shelf holds Retained entries in the order in which they fall due.
type Shelf table

// Records are shelved apart from runs, because they go early when space is short.
const (
	RecordShelf = Shelf(tableRetained)
	RunShelf    = Shelf(tableRemembered)
)

// Retain schedules a deletion.
func (t Tx) Retain(retained *Retained) {
	shelf := RunShelf
	if retained.Stage == 0 {
		shelf = RecordShelf
		t.Add(RetainedBytes, retained.Bytes)
	}
	put(t, table(shelf).key().number(uint64(retained.Due)).number(t.Add(retainedNumbers, 1)), retained)
}

// Shelved yields a shelf's entries, the earliest due first.
func (r Reader) Shelved(shelf Shelf) iter.Seq[*Retained] { return r.ShelvedFrom(shelf.Start()) }

// A ShelfPosition is a place between the entries of a shelf. It can be stored.
type ShelfPosition []byte

// Start returns the position before a shelf's first entry.
func (s Shelf) Start() ShelfPosition { return ShelfPosition(table(s).key().number(0)) }

// Next returns the position just after an entry that was read from its shelf.
func (r *Retained) Next() ShelfPosition { return append(ShelfPosition(slices.Clone(r.key)), 0) }

// Due is the earliest time at which an entry after the position can fall due.
func (p ShelfPosition) Due() Time { return Time(binary.BigEndian.Uint64(p[1:])) }

// ShelvedFrom yields the entries after a position.
func (r Reader) ShelvedFrom(from ShelfPosition) iter.Seq[*Retained] {
	return func(yield func(*Retained) bool) {
		cursor := r.raw.Range(from, key(from[:1]).end())
		defer cursor.Close()
		for cursor.Next() {
			retained, _ := decode[Retained](r, cursor.Value())
			retained.Due, retained.key = ShelfPosition(cursor.Key()).Due(), slices.Clone(cursor.Key())
			if !yield(retained) {
				return
			}
		}
	}
}

// Unshelve deletes a shelf's entries up to and including last, which this transaction has read.
func (t Tx) Unshelve(last *Retained) { t.tx.DeleteRange(last.key[:1], append(last.key, 0)) }

// Reshelve replaces an entry that was read from its shelf by others, which name the same records.
func (t Tx) Reshelve(old *Retained, parts []*Retained) {
	t.tx.Delete(old.key)
	t.Add(RetainedBytes, -old.Bytes)
	for _, part := range parts {
		t.Retain(part)
	}
	if len(parts) > 1 {
		t.splitRuns(old, parts)
	}
}

// splitRuns gives each part runs of its own. A run is deleted some time after its last record, and any
// record of it that was kept for longer would then count as unsettled again.
func (t Tx) splitRuns(old *Retained, parts []*Retained) {
	// One change has settled them all.
	run := t.Run(old.Queue, Settled, old.Spans[0].First)
	if run == nil {
		return
	}
	for _, part := range parts {
		for _, span := range part.Spans {
			t.PutRun(old.Queue, Settled, Run{Span: span, At: run.At, By: run.By})
		}
	}
}

// Erase has all that was deleted so far taken out of the journal's files, whatever the retention.
func (t Tx) Erase() { t.tx.Erase() }

// Trim deletes the records, or the runs, that retained names.
func (t Tx) Trim(retained *Retained) {
	if len(retained.Spans) == 0 {
		return
	}
	q := retained.Queue
	if retained.Stage != 0 {
		for _, span := range retained.Spans {
			t.deleteSpan(q.prefix(table(retained.Stage)), span)
		}
		return
	}
	for _, span := range retained.Spans {
		t.deleteSpan(q.prefix(tableQueues), span)
	}
	t.tx.Shred(q.Place(retained.Spans[0].First).key(), q.Place(retained.Spans[len(retained.Spans)-1].Last+1).key())
	for _, file := range retained.Files {
		t.dropFile(file)
	}
	t.dropShared(retained.Shared)
	t.uncount(retained)
}

// uncount takes an entry that has left its shelf out of RetainedBytes. An empty shelf sets the count
// right, in case damage has taken entries.
func (t Tx) uncount(retained *Retained) {
	var left int64
	for range t.Shelved(RecordShelf) {
		left = max(int64(t.Count(RetainedBytes))-retained.Bytes, 0)
		break
	}
	t.SetCount(RetainedBytes, uint64(left))
}
