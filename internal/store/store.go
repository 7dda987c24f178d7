// Package store gives the journal's keys their meaning. It is the whole disk format above the
// journal, and makes no decisions.
//
// The usual message costs two keys: its record under (queue, number), and its identity under
// (from, id). Settling writes one run for many messages and touches neither. Values are CBOR with
// numbered keys: never reuse or renumber one. The most frequent are packed more simply; see pack.
package store

import (
	"encoding/binary"
	"fmt"
	"iter"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/relay/relay/journal"
)

// A Reader reads the tables. A fault abandons the surrounding View or Update.
type Reader struct{ raw *journal.Reader }

// A Tx reads and writes the tables.
type Tx struct {
	Reader
	tx *journal.Tx
}

// Read wraps a journal's reader.
func Read(r *journal.Reader) Reader { return Reader{r} }

// Write wraps a journal's transaction.
func Write(tx *journal.Tx) Tx { return Tx{Reader{&tx.Reader}, tx} }

// Abort abandons the View or Update with err.
func (r Reader) Abort(err error) { r.raw.Abort(err) }

// OnSync has f called once the update is durable.
func (t Tx) OnSync(f func()) { t.tx.OnSync(f) }

// A table is the first byte of a key.
type table byte

const (
	tableActions       table = 'a' // number -> Action
	tableAcks          table = 'A' // queue, lease id -> Ack
	tableSubscriptions table = 'b' // party, name, number -> Subscription
	tableMisses        table = 'B' // a subscription's number, kind -> Misses
	tableCheckpoints   table = 'c' // a transport's key -> its bytes
	tableDead          table = 'd' // from, id
	tableFailing       table = 'e' // from, id of a message that is still tried after a failed attempt
	tableFragments     table = 'f' // a transport's key -> Fragments
	tableGroups        table = 'g' // lane -> Group
	tableGaps          table = 'G' // lane of a group in which something waits
	tableHolds         table = 'h' // lane -> Hold
	tableIdentities    table = 'i' // from, id -> Identity
	tableUncopied      table = 'j' // recipient, number -> Record that subscriptions have yet to judge
	tableArrears       table = 'J' // a subscription's number, number -> Arrear
	tableRetained      table = 'k' // due, number -> Retained records
	tableRemembered    table = 'K' // due, number -> Retained runs
	tableLeases        table = 'l' // queue, lease id -> Lease
	tableQueueNames    table = 'n' // queue -> IDCharge, or nothing
	tableOutcomes      table = 'o' // peer, number -> outcomes
	tableParked        table = 'p' // lane, position -> Record
	tableQueues        table = 'q' // queue, number -> Record
	tableSettled       table = 'r' // queue, last number -> Run
	tableForwarded     table = 'R' // queue, last number -> Run
	tableLinks         table = 's' // link -> Link
	tableTimers        table = 't' // due, kind, subject
	tableLooseFiles    table = 'u' // name of a file that nothing may refer to
	tableUsedIDs       table = 'U' // from, id -> UsedID
	tableEvidence      table = 'v' // from, id, time of storing, role -> Evidence
	tableWaiting       table = 'w' // lane, sequence -> Record
	tableTroubled      table = 'x' // from, id of a message that failed or was overdue
	tableShared        table = 'y' // number -> the payload of a message's copies
)

// A key is built from names, each ended by a zero byte, and big-endian numbers.
type key []byte

func (t table) key() key { return append(make(key, 0, 96), byte(t)) }

func (k key) name(name string) key { return append(append(k, name...), 0) }

func (k key) number(n uint64) key { return binary.BigEndian.AppendUint64(k, n) }

func lastNumber(k []byte) uint64 { return binary.BigEndian.Uint64(k[len(k)-8:]) }

// end returns the first key beyond all that begin with k, which ends in a table or a name.
func (k key) end() key {
	end := append(key(nil), k...)
	end[len(end)-1]++
	return end
}

// rows yields the rest of each key that begins with prefix, from beyond after on, and its cursor.
func (r Reader) rows(prefix key, after string) iter.Seq2[[]byte, *journal.Cursor] {
	return func(yield func([]byte, *journal.Cursor) bool) {
		cursor := r.cursor(prefix, after)
		defer cursor.Close()
		for cursor.Next() && yield(cursor.Key()[len(prefix):], cursor) {
		}
	}
}

func (r Reader) cursor(prefix key, after string) *journal.Cursor {
	lower := prefix
	if after != "" {
		lower = append(key(nil), prefix...).name(after)
	}
	return r.raw.Range(lower, prefix.end())
}

// trimName drops the zero byte that ends a key's last name.
func trimName(k []byte) string { return string(k[:len(k)-1]) }

// afterName is the argument of rows that goes on beyond a name.
func afterName(name string) string {
	if name == "" {
		return ""
	}
	return name + "\x00"
}

// Time is microseconds since 1970. Zero means never.
type Time int64

// At converts a time.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.UnixMicro())
}

// Time converts back, to UTC.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(t)).UTC()
}

// Add returns t plus d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t minus u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

var (
	encoder = must(cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode())
	// Names and rejected envelopes are stored as they came.
	decoder = must(cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: 1 << 24}.DecMode())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encode[T any](r Reader, value *T) []byte {
	data, err := encoder.Marshal(value)
	if err != nil {
		r.Abort(err)
	}
	return data
}

// decode returns nil for nil, and what follows the value.
func decode[T any](r Reader, data []byte) (value *T, rest []byte) {
	if data == nil {
		return nil, nil
	}
	value = new(T)
	rest, err := decoder.UnmarshalFirst(data, value)
	if err != nil {
		r.Abort(fmt.Errorf("a stored %T is unreadable: %w", value, err))
	}
	return value, rest
}

func get[T any](r Reader, k key) *T {
	value, _ := decode[T](r, r.raw.Get(k))
	return value
}

// probe is get for a key that is usually missing.
func probe[T any](t Tx, k key) *T {
	value, _ := decode[T](t.Reader, t.tx.Probe(k))
	return value
}

func put[T any](t Tx, k key, value *T) { t.tx.Set(k, encode(t.Reader, value)) }

// named yields the rows of a table whose keys, after prefix, are names.
func named[K ~string, T any](r Reader, prefix key, after K) iter.Seq2[K, *T] {
	return func(yield func(K, *T) bool) {
		for name, cursor := range r.rows(prefix, afterName(string(after))) {
			value, _ := decode[T](r, cursor.Value())
			if !yield(K(trimName(name)), value) {
				return
			}
		}
	}
}

// names is named for a table without values.
func names[K ~string](r Reader, prefix key, after K) iter.Seq[K] {
	return func(yield func(K) bool) {
		for name := range r.rows(prefix, afterName(string(after))) {
			if !yield(K(trimName(name))) {
				return
			}
		}
	}
}

// minRangeDelete is the length from which one range tombstone is cheaper than a tombstone a key.
const minRangeDelete = 64

// deleteSpan deletes the numbered keys of a span under prefix.
func (t Tx) deleteSpan(prefix key, span Span) {
	if span.Last-span.First >= minRangeDelete {
		t.tx.DeleteRange(prefix[:len(prefix):len(prefix)].number(span.First), prefix.number(span.Last+1))
		return
	}
	for n := span.First; n <= span.Last; n++ {
		t.tx.Delete(prefix.number(n))
	}
}
