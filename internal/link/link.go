// Package link holds the contracts between the engine and the transports. A transport only
// translates: the engine owns the store, duplicates, retry, parking and dead letters.
//
// Every way in calls Intake. A way out is a Stream, which settles a prefix and can ask the far end
// what it holds, or a Courier, which is lent one message at a time and cannot ask.
package link

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
)

// A Message is a stored message on its way out.
type Message struct {
	hop.Envelope
	Payload Payload
	// Number is its place in the link's queue. Numbers rise, with gaps.
	Number   uint64
	StoredAt time.Time
	// Use tells the message from earlier ones that a gateway or webhook may know under the same id. It is usually empty.
	Use string
	// Attempt counts from 1. Attempts made while the link was down do not count.
	Attempt int
	// MaxSize, unless zero, is the size beyond which a Converter gives up with hop.TooLarge.
	MaxSize int64
	// Converted, if set, is what the same Converter has made of the message before. It spares it a pass over a large payload.
	Converted *Measure
}

// A Measure is the size and the digest of a payload.
type Measure struct {
	Size   int64
	Digest hop.Digest
}

// Control is how the engine runs a stream link or a source, and shows its health.
type Control interface {
	// Run calls session again and again until ctx ends. After an error it shows the link as down
	// and backs off; after a *Stop it waits for an operator. Pausing cancels the session's context.
	Run(ctx context.Context, session func(context.Context) error)
	// Up says that the far end works, and resets the backoff.
	Up()
	// Down shows a fault that did not end a session.
	Down(err error)
	// Position is where an operator told the link to go on from, or nil. It stays until Positioned,
	// which the session calls once it has made that position durable.
	Position() *Position
	Positioned(ctx context.Context) error
}

// A Stop is a fault that trying again would make worse. The link stays stopped, across restarts,
// until an operator resumes it.
type Stop struct {
	Reason string
	// Position, if set, is where the link goes on when it is resumed without one.
	Position *Position
	// NeedsPosition says that the link would only stop again if it were resumed without one.
	NeedsPosition bool
}

func (s *Stop) Error() string { return s.Reason }

// A Position is an operator's choice of where a stopped Kafka link or source goes on. One of After, Edge
// and Offsets is set, or none for a link that is to find its own place.
type Position struct {
	// After, for a link, is the queue number up to which Kafka is taken to hold everything.
	// It counts only if the link has offered that number.
	After *uint64 `json:"after,omitempty" cbor:"1,keyasint,omitempty"`
	// Edge, for a source, is Earliest or Latest in every partition.
	Edge Edge `json:"edge,omitempty" cbor:"2,keyasint,omitempty"`
	// Offsets, for a source, gives the next offset to read in some partitions.
	Offsets map[int32]int64 `json:"offsets,omitempty" cbor:"3,keyasint,omitempty"`
	// At is when a source was given the edge Latest, in milliseconds. It may reach Kafka much later.
	At int64 `json:"-" cbor:"4,keyasint,omitempty"`
}

// An Edge is one end of a partition.
type Edge string

// The ends of a partition.
const (
	Earliest Edge = "earliest"
	Latest   Edge = "latest"
)
