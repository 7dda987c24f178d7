package store

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/relay/relay/journal"
)

// A Queue names a link's records, numbered from 1. A settled record stays until it is trimmed, and
// a run says that it is settled; so one that is never settled pins no other.
type Queue string

// prefix begins with a hash so that queues with like names do not look like one table to the journal.
func (q Queue) prefix(t table) key {
	return key(binary.BigEndian.AppendUint32(t.key(), crc32.ChecksumIEEE([]byte(q)))).name(string(q))
}

// LeadsToPeer reports whether the queue is a peer link's, and so no last hop. A queue's name begins with its link's kind.
func (q Queue) LeadsToPeer() bool { return strings.HasPrefix(string(q), "peer/") }

// Place returns the place of a number.
func (q Queue) Place(number uint64) Place {
	return Place{Area: Queued, Name: string(q), Number: number}
}

func (r Reader) numbered(prefix key, first uint64) *journal.Cursor {
	return r.raw.Range(slices.Clone(prefix).number(first), prefix.end())
}

// Append adds a record at the tail of a queue.
func (t Tx) Append(q Queue, record *Record) Place {
	place := q.Place(t.Add(q.Tail(), 1))
	if place.Number == 1 {
		t.NameQueue(q)
	}
	t.putRecord(place.key(), record)
	return place
}

// ChargeQueue charges an account, if there is one, for the name and the counters of a new queue. They stay for good.
func (t Tx) ChargeQueue(q Queue, account string) {
	const rows = 4
	if account == "" {
		return
	}
	charge := IDCharge{Account: account}
	t.recharge(&charge, int64(leastIDCharge+rows*len(q)))
	p := packer{Reader: t.Reader}
	p.idCharge(&charge)
	t.tx.Set(tableQueueNames.key().name(string(q)), p.data)
}

// QueueCharge returns what ChargeQueue has charged.
func (r Reader) QueueCharge(q Queue) (charge IDCharge) {
	if data := r.raw.Get(tableQueueNames.key().name(string(q))); len(data) > 0 {
		p := packer{Reader: r, reading: true, data: data}
		p.idCharge(&charge)
	}
	return charge
}

// Queues yields every queue that ever held a record.
func (r Reader) Queues() iter.Seq[Queue] { return names[Queue](r, tableQueueNames.key(), "") }

// QueuesAfter yields those of Queues whose names sort after a name.
func (r Reader) QueuesAfter(after Queue) iter.Seq[Queue] {
	return names(r, tableQueueNames.key(), after)
}

// Backlog counts a queue's unsettled records.
func (r Reader) Backlog(q Queue) uint64 { return r.Count(q.Tail()) - r.Count(q.Departed()) }

// Records yields a queue's records from first on, settled or not. Each is valid until the next.
func (r Reader) Records(q Queue, first uint64) iter.Seq2[uint64, RawRecord] {
	return r.records(q.prefix(tableQueues), first)
}

func (r Reader) records(prefix key, first uint64) iter.Seq2[uint64, RawRecord] {
	return func(yield func(uint64, RawRecord) bool) {
		cursor := r.numbered(prefix, first)
		defer cursor.Close()
		for cursor.Next() && yield(lastNumber(cursor.Key()), cursor.Value()) {
		}
	}
}

// A Picker gets a queue's records by number. Where they follow each other, it steps from one to the
// next, which costs far less than a look-up. In an update, it may miss what is written meanwhile.
type Picker struct {
	reader Reader
	queue  Queue
	// cursor, if there is one, is at last. inARow counts the records up to there that had no gap.
	cursor *journal.Cursor
	last   uint64
	inARow int
	// missing are numbers that a cursor has found to have no record. To find that it steps over each
	// one that was deleted, so asking again would make a backlog that has moved away cost its size squared.
	missing Span
}

// stepFrom is how many records in a row are worth a cursor.
const stepFrom = 4

// Pick returns a picker, which ends with its View or Update.
func (r Reader) Pick(q Queue) *Picker { return &Picker{reader: r, queue: q} }

// Record returns the record with a number, or nil.
func (p *Picker) Record(number uint64) *Record {
	if p.missing.Holds(number) {
		return nil
	}
	if number != p.last+1 {
		p.stop()
	}
	if p.last, p.inARow = number, p.inARow+1; p.inARow < stepFrom {
		return p.reader.Record(p.queue.Place(number))
	}
	if p.cursor == nil {
		p.cursor = p.reader.numbered(p.queue.prefix(tableQueues), number)
	}
	next := uint64(math.MaxUint64)
	if p.cursor.Next() {
		next = lastNumber(p.cursor.Key())
	}
	if next != number {
		p.missing = Span{First: number, Last: next - 1}
		p.stop()
		return nil
	}
	return p.reader.Decode(p.cursor.Value())
}

func (p *Picker) stop() {
	if p.cursor != nil {
		p.cursor.Close()
	}
	p.cursor, p.inARow = nil, 0
}

// Unsettled is Records without the settled ones.
func (r Reader) Unsettled(q Queue, first uint64) iter.Seq2[uint64, RawRecord] {
	return func(yield func(uint64, RawRecord) bool) {
		first = max(first, r.Count(q.Cursor())+1)
		prefix := q.prefix(tableQueues)
		records, runs := r.numbered(prefix, first), r.numbered(q.prefix(tableSettled), first)
		defer records.Close()
		defer runs.Close()
		run := r.nextRun(runs)
		for more := records.Next(); more; {
			number := lastNumber(records.Key())
			for run != nil && run.Last < number {
				run = r.nextRun(runs)
			}
			if run != nil && run.First <= number {
				more = records.Seek(prefix.number(run.Last + 1))
			} else {
				more = yield(number, records.Value()) && records.Next()
			}
		}
	}
}

// A Span is the numbers from First to Last, both included.
type Span struct {
	_           struct{} `cbor:",toarray"`
	First, Last uint64
}

// Holds reports whether the span includes a number.
func (s Span) Holds(number uint64) bool { return s.First <= number && number <= s.Last }

// Numbers yields each number of each span.
func Numbers(spans []Span) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, span := range spans {
			for number := span.First; number <= span.Last; number++ {
				if !yield(number) {
					return
				}
			}
		}
	}
}

// Join sorts spans, and merges those that touch.
func Join(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	joined := spans[:0]
	for _, span := range spans {
		if last := len(joined) - 1; last >= 0 && span.First <= joined[last].Last+1 {
			joined[last].Last = max(joined[last].Last, span.Last)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}

// A Run says when a span of a queue reached a stage. The runs of one stage never overlap.
type Run struct {
	Span
	At Time
	// By is the party that took the span from another's mailbox, if one did.
	By string
}

// A storedRun is followed by the bytes of Run.By.
type storedRun struct {
	_     struct{} `cbor:",toarray"`
	First uint64
	At    Time
}

// A Stage is what a run records.
type Stage table

// The stages.
const (
	Settled   = Stage(tableSettled)
	Forwarded = Stage(tableForwarded)
)

// PutRun records a run.
func (t Tx) PutRun(q Queue, stage Stage, run Run) {
	t.tx.Set(q.prefix(table(stage)).number(run.Last), encode(t.Reader, &storedRun{First: run.First, At: run.At}), []byte(run.By))
}

// Run returns the run that holds a queue's number, or nil.
func (r Reader) Run(q Queue, stage Stage, number uint64) *Run {
	runs := r.numbered(q.prefix(table(stage)), number)
	defer runs.Close()
	if run := r.nextRun(runs); run != nil && run.Holds(number) {
		return run
	}
	return nil
}

func (r Reader) nextRun(runs *journal.Cursor) *Run {
	if !runs.Next() {
		return nil
	}
	stored, by := decode[storedRun](r, runs.Value())
	return &Run{Span{First: stored.First, Last: lastNumber(runs.Key())}, stored.At, string(by)}
}

// IsSettled reports whether the record that was given a place in a queue is settled there.
// Runs outlive their records, so one with neither is long settled.
func (r Reader) IsSettled(p Place) bool {
	q := p.Queue()
	return p.Number <= r.Count(q.Cursor()) || r.Run(q, Settled, p.Number) != nil || r.raw.Get(p.key()) == nil
}
