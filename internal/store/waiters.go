package store

import (
	"encoding/binary"
	"iter"
	"math"
	"strings"
)

// A Waiter is a lane whose first message waits until a peer has room for it. It is kept as a timer without
// a time, and like any timer it may be stale. Waiters are sorted by their fields, and so the oldest of a flow is first.
type Waiter struct {
	To string
	// Tied says that the message goes to the peer although its recipient's route does not.
	Tied bool
	// Large says that it waits for a place on the siding, which its flow's other messages do not need.
	Large    bool
	From     string
	Position uint64
	Lane     Lane
}

func waiterPrefix(q Queue) key {
	return Timer{Due: math.MaxInt64, Kind: waiterTimer}.key().name(string(q))
}

const waiterIsTied, waiterIsLarge = 1, 2

func (w Waiter) recipientKey(prefix key) key {
	var flags byte
	if w.Tied {
		flags |= waiterIsTied
	}
	if w.Large {
		flags |= waiterIsLarge
	}
	return append(prefix.name(w.To), flags)
}

func (w Waiter) key(q Queue) key {
	return append(w.recipientKey(waiterPrefix(q)).name(w.From).number(w.Position), w.Lane...)
}

// A WaiterCursor is a place among a queue's waiters. The zero value is before the first.
type WaiterCursor struct{ after string }

// BeyondFlow returns the place after the waiters with w's sender and recipient.
func (w Waiter) BeyondFlow() WaiterCursor {
	return WaiterCursor{string(w.recipientKey(nil).name(w.From).end())}
}

// BeyondRecipient returns the place after the waiters with w's recipient.
func (w Waiter) BeyondRecipient() WaiterCursor {
	return WaiterCursor{string(w.recipientKey(nil).end())}
}

// PutWaiter stores a waiter. Storing it twice makes one.
func (t Tx) PutWaiter(q Queue, w Waiter) { t.tx.Set(w.key(q)) }

// DeleteWaiter removes a waiter.
func (t Tx) DeleteWaiter(q Queue, w Waiter) { t.tx.Delete(w.key(q)) }

// Waiters yields a queue's waiters from a place on.
func (r Reader) Waiters(q Queue, from WaiterCursor) iter.Seq[Waiter] {
	return func(yield func(Waiter) bool) {
		prefix := waiterPrefix(q)
		cursor := r.raw.Range(append(waiterPrefix(q), from.after...), prefix.end())
		defer cursor.Close()
		for cursor.Next() {
			to, rest, _ := strings.Cut(string(cursor.Key()[len(prefix):]), "\x00")
			sender, tail, _ := strings.Cut(rest[1:], "\x00")
			if !yield(Waiter{to, rest[0]&waiterIsTied != 0, rest[0]&waiterIsLarge != 0, sender, binary.BigEndian.Uint64([]byte(tail[:8])), Lane(tail[8:])}) {
				return
			}
		}
	}
}
