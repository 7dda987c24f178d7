package store

import (
	"iter"
	"strconv"
)

// A message that some subscriptions have yet to judge is kept once for them all, in its recipient's line of
// uncopied messages. Each subscription's arrears say which parts of such lines it has to go through.

// An Uncopied is a place in a recipient's line of uncopied messages.
type Uncopied struct {
	To     string
	Number uint64
}

func (u Uncopied) key() key { return tableUncopied.key().name(u.To).number(u.Number) }

// Readers counts the subscriptions that have yet to judge the message.
func (u Uncopied) Readers() Counter { return Counter("uncopied/" + u.To + "\x00" + decimal(u.Number)) }

// UncopiedTail is the last number that a recipient's line gave out.
func UncopiedTail(to string) Counter { return Counter("uncopied-tail/" + to) }

// KeepUncopied adds a message to its recipient's line, and returns its number there.
func (t Tx) KeepUncopied(m *Record, readers int) uint64 {
	kept := &Record{Envelope: m.Envelope, StoredAt: m.StoredAt, Position: m.Position, Data: m.Data, File: m.File, Shared: m.Shared}
	place := Uncopied{m.Envelope.To, t.Add(UncopiedTail(m.Envelope.To), 1)}
	t.putRecord(place.key(), kept)
	t.KeepFile(kept.File)
	t.KeepShared(kept.Shared)
	t.Add(place.Readers(), int64(readers))
	return place.Number
}

// PassUncopied records that one subscription is done with a message, and deletes it after the last.
func (t Tx) PassUncopied(place Uncopied, record *Record) {
	if t.Add(place.Readers(), -1) == 0 {
		t.DeleteUncopied(place)
		t.DropPayload(record)
	}
}

// DeleteUncopied deletes a message, but not its reference to a payload.
func (t Tx) DeleteUncopied(place Uncopied) {
	k := place.key()
	t.tx.Delete(k)
	t.tx.Shred(k, append(k, 0))
	t.SetCount(place.Readers(), 0)
}

// UncopiedFrom yields one recipient's uncopied messages, from a place on.
func (r Reader) UncopiedFrom(first Uncopied) iter.Seq2[uint64, RawRecord] {
	return r.records(tableUncopied.key().name(first.To), first.Number)
}

// AllUncopied yields every uncopied message beyond a place.
func (r Reader) AllUncopied(after Uncopied) iter.Seq2[Uncopied, *Record] {
	return func(yield func(Uncopied, *Record) bool) {
		cursor := r.raw.Range(append(after.key(), 0), tableUncopied.key().end())
		defer cursor.Close()
		for cursor.Next() {
			k := cursor.Key()
			if !yield(Uncopied{trimName(k[1 : len(k)-8]), lastNumber(k)}, r.Decode(cursor.Value())) {
				return
			}
		}
	}
}

// An Arrear is a part of a line of uncopied messages that one version of a subscription has to judge.
type Arrear struct {
	Subscription uint64 `cbor:"1,keyasint"`
	// Number orders a subscription's arrears.
	Number uint64 `cbor:"2,keyasint"`

	Version uint64 `cbor:"3,keyasint"`
	Era     uint64 `cbor:"4,keyasint"`
	Filter  string `cbor:"5,keyasint,omitempty"`
	// Since is when its first message had its turn.
	Since Time `cbor:"6,keyasint"`

	To string `cbor:"7,keyasint"`
	// First and Last are the messages that are left, and Bytes is what those count for.
	First uint64 `cbor:"8,keyasint"`
	Last  uint64 `cbor:"9,keyasint"`
	Bytes int64  `cbor:"10,keyasint"`
}

// Left counts its messages.
func (a *Arrear) Left() uint64 { return a.Last + 1 - a.First }

func (a *Arrear) key() key { return tableArrears.key().number(a.Subscription).number(a.Number) }

const unjudgedCounters = copyCounters + "unjudged/"

// Unjudged counts the messages in a subscription's arrears.
func Unjudged(subscription uint64) Counter { return Counter(unjudgedCounters + decimal(subscription)) }

// UnjudgedBytes is what the messages in a subscription's arrears count for.
func UnjudgedBytes(subscription uint64) Counter {
	return Counter(copyCounters + "unjudged-bytes/" + decimal(subscription))
}

// LastArrearNumber is the Number of a subscription's last arrear, or zero if it has none.
func LastArrearNumber(subscription uint64) Counter {
	return Counter(copyCounters + "last-arrear/" + decimal(subscription))
}

// InArrears yields the numbers of the subscriptions that have arrears.
func (r Reader) InArrears() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for name := range r.countersUnder(unjudgedCounters) {
			number, err := strconv.ParseUint(name, 10, 64)
			if err == nil && !yield(number) {
				return
			}
		}
	}
}

// AllArrears yields the arrears of all subscriptions, each one's in order.
func (r Reader) AllArrears() iter.Seq[*Arrear] { return r.arrearsFrom(0) }

func (r Reader) arrearsFrom(subscription uint64) iter.Seq[*Arrear] {
	return func(yield func(*Arrear) bool) {
		cursor := r.numbered(tableArrears.key(), subscription)
		defer cursor.Close()
		for cursor.Next() {
			if arrear, _ := decode[Arrear](r, cursor.Value()); !yield(arrear) {
				return
			}
		}
	}
}

// FirstArrear returns a subscription's oldest arrear, or nil.
func (r Reader) FirstArrear(subscription uint64) *Arrear {
	if r.Count(Unjudged(subscription)) == 0 {
		return nil
	}
	for arrear := range r.arrearsFrom(subscription) {
		if arrear.Subscription == subscription {
			return arrear
		}
		break
	}
	return nil
}

// LastArrear returns a subscription's newest arrear, or nil.
func (r Reader) LastArrear(subscription uint64) *Arrear {
	last := Arrear{Subscription: subscription, Number: r.Count(LastArrearNumber(subscription))}
	if last.Number == 0 {
		return nil
	}
	return get[Arrear](r, last.key())
}

// PutArrear stores an arrear, or deletes one that has nothing left, and keeps its subscription's counts.
func (t Tx) PutArrear(a *Arrear) {
	if stored := probe[Arrear](t, a.key()); stored != nil {
		t.Add(Unjudged(a.Subscription), -int64(stored.Left()))
		t.Add(UnjudgedBytes(a.Subscription), -stored.Bytes)
	}
	last := LastArrearNumber(a.Subscription)
	if a.Left() == 0 {
		t.tx.Delete(a.key())
		if t.Count(last) == a.Number {
			t.SetCount(last, 0)
		}
		return
	}
	put(t, a.key(), a)
	t.Add(Unjudged(a.Subscription), int64(a.Left()))
	t.Add(UnjudgedBytes(a.Subscription), a.Bytes)
	t.SetCount(last, max(t.Count(last), a.Number))
}
