package store

import "iter"

// A Timer asks for a second look at something. It may be stale by then, so whoever fires it checks.
type Timer struct {
	Due     Time
	Kind    TimerKind
	Subject string
}

// A TimerKind says what a timer's subject is.
type TimerKind byte

// The kinds of timer.
const (
	ExpiryTimer   TimerKind = 'e' // a Ref
	ReceiptTimer  TimerKind = 'o' // a Ref
	OverdueTimer  TimerKind = 'O' // a Ref
	EvidenceTimer TimerKind = 'v' // an EvidenceKey
	RetryTimer    TimerKind = 'r' // a Lane
	GapTimer      TimerKind = 'g' // a Lane
	SequenceTimer TimerKind = 's' // a Lane whose waiting messages were too many to release at once
	AckTimer      TimerKind = 'a' // a LeaseKey
	FragmentTimer TimerKind = 'f' // a transport's key
	RoomTimer     TimerKind = 'w' // a Queue that has waiters
	waiterTimer   TimerKind = 'W' // a Queue and a Waiter; it is never due
)

func (t Timer) key() key {
	return append(append(tableTimers.key().number(uint64(max(t.Due, 0))), byte(t.Kind)), t.Subject...)
}

// PutTimer stores a timer. Storing it twice makes one.
func (t Tx) PutTimer(timer Timer) { t.tx.Set(timer.key()) }

// DeleteTimer removes a timer.
func (t Tx) DeleteTimer(timer Timer) { t.tx.Delete(timer.key()) }

// Timers yields the timers that are due no earlier than from, the earliest first.
func (r Reader) Timers(from Time) iter.Seq[Timer] {
	return func(yield func(Timer) bool) {
		cursor := r.numbered(tableTimers.key(), uint64(max(from, 0)))
		defer cursor.Close()
		for cursor.Next() {
			k := cursor.Key()
			if !yield(Timer{Time(lastNumber(k[:9])), TimerKind(k[9]), string(k[10:])}) {
				return
			}
		}
	}
}
