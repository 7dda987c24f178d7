package hop

import "time"

// A State is how far a message has come, as one node knows it.
type State string

// The states of a message. Failed becomes Delivered if an operator's retry succeeds.
const (
	Stored    State = "stored"    // it is on this node's disk
	Forwarded State = "forwarded" // the next hop has it
	Delivered State = "delivered" // the recipient has it
	Failed    State = "failed"    // it is a dead letter, here or further on
)

// Final reports whether nothing more will happen to the message without an operator.
func (s State) Final() bool { return s == Delivered || s == Failed }

// A Receipt says that a message is on disk. A repeat gets the receipt again, marked as a duplicate.
type Receipt struct {
	ID        string `json:"id"`
	From      string `json:"from"`
	To        string `json:"to"`
	State     State  `json:"state"`
	Duplicate bool   `json:"duplicate"`
	Digest    Digest `json:"digest"`
}

// An Event is one line of a message's trail: what a node did with it, and when.
type Event struct {
	Node string `json:"node" cbor:"1,keyasint"`
	// Event is a State, or a step between states such as "retrying". Later releases may add steps.
	Event  string    `json:"event" cbor:"2,keyasint"`
	At     time.Time `json:"at" cbor:"3,keyasint"`
	Code   Code      `json:"code,omitempty" cbor:"4,keyasint,omitempty"`
	Reason string    `json:"reason,omitempty" cbor:"5,keyasint,omitempty"`
}

// An Outcome tells the previous hop what became of a message. Repeating one is harmless.
type Outcome struct {
	From   string `json:"from" cbor:"1,keyasint"`
	ID     string `json:"id" cbor:"2,keyasint"`
	Digest Digest `json:"digest" cbor:"3,keyasint"`
	// State is Delivered or Failed; any other only brings the trail up to date.
	State State `json:"state" cbor:"4,keyasint"`
	// Trail holds the events of the reporting node and of all beyond it.
	Trail []Event `json:"trail" cbor:"5,keyasint,omitempty"`
	// Stamp is that of the message which the reporting node holds. It tells two uses of one id apart.
	Stamp uint64 `json:"stamp,omitempty" cbor:"6,keyasint,omitempty"`
}
