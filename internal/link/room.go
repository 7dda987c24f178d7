package link

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/relay/relay/hop"
)

// MaxFull is the most flows that a node names as full at once.
const MaxFull = 128

// A Flow stands for what one sender sends to one recipient. It is a hash, so that many fit in a small head.
type Flow uint64

// FlowOf returns a sender's flow to a recipient. An empty name stands for all senders, or for all recipients.
func FlowOf(from, to string) Flow {
	sum := sha256.Sum256([]byte(from + "\x00" + to))
	return Flow(binary.BigEndian.Uint64(sum[:]))
}

// A Space is a node's room for its peer's payloads, with the fragments that it holds of them. The zero value
// says nothing. The CBOR keys are part of the hop protocol.
type Space struct {
	// Payloads is how many bytes it would take.
	Payloads int64 `cbor:"1,keyasint,omitempty"`
	// Numbered is the same for numbered messages, if that is more. A backlog that waits for a number cannot drain without it.
	Numbered int64 `cbor:"2,keyasint,omitempty"`
	// Gaps, unless it is empty, lists the only groups that Numbered is for. Only Kafka needs it, where a
	// payload that is refused stays ahead of all others.
	Gaps []Group `cbor:"-"`
}

// A Group stands for one group of a flow. It is a hash, like a Flow.
type Group uint64

// GroupOf returns a sender's group for a recipient.
func GroupOf(from, to, group string) Group { return Group(FlowOf(from, to+"\x00"+group)) }

// Room lets two peers tell each other which flows and payloads they have no room for, so that the others go on.
// A list that is late or lost costs only time. The methods are safe for concurrent use.
type Room interface {
	// Full returns the flows from the peer that this node has no room for, in order.
	Full() []Flow
	// Left returns how many more bytes the peer may send, which is negative if it is beyond its room.
	Left() int64
	// Space returns the room for the peer's payloads, which have up to largest bytes. The keys of their Fragments begin with uploads.
	Space(uploads string, largest int64) Space
	// Gaps returns every group in which the peer's backlog could be waiting for a number, or nil if it cannot list them all.
	Gaps() []Group
	// KeepWithin takes the peer's Space. A message that is too large for it waits on the Siding. sent is what the link
	// has written that the Space does not count yet, and begun how much of some payloads is in that.
	KeepWithin(space Space, sent int64, begun map[hop.Digest]int64)
	// HoldBack takes the peer's list. The queue keeps those flows' messages back until a list lacks them.
	HoldBack(full []Flow)
	// TakeTurns has the queue's flows take turns of so many bytes or, with zero, go in the order in which they came.
	TakeTurns(bytes int64)
}
