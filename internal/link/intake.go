package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/relay/relay/hop"
)

// Intake is the engine as every way in sees it.
type Intake interface {
	// Accept returns one receipt a message, and only once all of the request is synced. On an error
	// that is not hop.Unavailable nothing was stored; after that one, the request may have been.
	Accept(ctx context.Context, r Request) ([]hop.Receipt, error)

	// Spool reads r to its end, into memory or into a file, and fails with hop.TooLarge above the
	// node's limit. size is what r is said to hold, or -1. An error of r is wrapped. The caller
	// must call release when it has done with the payload, accepted or not.
	Spool(ctx context.Context, r io.Reader, size int64) (p Payload, release func(), err error)
}

// A Way is a kind of way in. It decides whose rights apply, and what a refusal means.
type Way uint8

const (
	// FromParty is a sender who waits for the answer: a refusal refuses the whole request, as a *MessageError.
	FromParty Way = iota
	// FromSource is a Kafka topic. Nobody hears a refusal, so the message is kept as failed.
	// Only a full disk or quota refuses the request.
	FromSource
	// FromPeer is another node: as FromSource, and outcomes travel back to it.
	FromPeer
)

// A Request is stored whole or not at all.
type Request struct {
	Way Way
	// Name is the source's or peer's. A party is the From of its messages, which the caller has authenticated.
	Name     string
	Messages []Submission
	// Outcomes come from a peer. A request without messages passes every intake limit.
	Outcomes []hop.Outcome
	// Checkpoints move with the messages.
	Checkpoints []Checkpoint
	// Assembled are the keys of Fragments that have become these messages, or are abandoned. The same write drops them.
	Assembled []string
	// HoldsBack says that the peer heeds Room.Full. Each of its flows then has a share of its quota.
	HoldsBack bool
	// Largest, unless zero, is the largest payload that such a peer may send.
	Largest int64
	// Forwarded says that the messages have left the peer already, so that only its whole room can refuse them.
	Forwarded bool
	// Lot, unless zero, numbers the messages for a transport that must know when they are all settled.
	Lot uint64
}

// A Submission is a message on its way in.
type Submission struct {
	// Envelope may lack ID and Group, which the first hop fills in. Size and Digest are taken from
	// Payload; a Digest that is set must match it.
	hop.Envelope
	Payload Payload
	// AskedIdempotent is what the sender said, if anything. A peer's Envelope.Idempotent stands as it is.
	AskedIdempotent *bool
	// Fault, from a source or peer, has the message kept as failed for a reason that only the transport knows.
	Fault *hop.Error
	// FaultID, if set, is the id of that dead letter. The message takes its own id only once it is retried.
	FaultID string
	// CopyID is the id under which the message left a node as a subscription's copy, if it says so.
	CopyID string
	// PlaceID says that the id names the place from which a source read the message, and so never names another.
	PlaceID bool
	// Author, from a source, is who the record says has chosen its id, and AuthorLane the partition that it
	// came in. They tell equal ids apart, and give no right.
	Author, AuthorLane string
	// WrittenAt, from a source, is the record's timestamp, if it has one.
	WrittenAt time.Time
	// Holder, from a source, is the latest that the record can have been written for.
	Holder Holder
	// Node, from a peer that stands for several, is the one that sent the message and is owed its outcome.
	Node string
}

// A MessageError says which message refused its request. It wraps a *hop.Error.
type MessageError struct {
	Index int
	Err   error
	// AlsoFull, if a source's message exceeds a quota, has the first message of each further recipient that would.
	AlsoFull []int
}

func (e *MessageError) Error() string { return fmt.Sprintf("message %d: %v", e.Index+1, e.Err) }
func (e *MessageError) Unwrap() error { return e.Err }

// A Checkpoint replaces one value of a transport's own, such as an offset or a channel's mark.
type Checkpoint struct {
	// Key begins with the transport's name, as in "kafka/".
	Key string
	// Old must be the stored value, empty for none, or the whole request fails with ErrStale.
	// That is how a delayed copy of a request is fenced.
	Old []byte
	// New is stored; empty deletes the key.
	New []byte
}

// ErrStale says that a checkpoint's old value was not the stored one.
var ErrStale = errors.New("the checkpoint has moved")

// Checkpoints keeps a transport's few durable values in the journal.
type Checkpoints interface {
	// Node is this node's name, and StoreID the random id of its store.
	Node() string
	StoreID() string
	// Load returns the synced value of key, or nil.
	Load(key string) ([]byte, error)
	// Save applies all of the checkpoints or none, and returns once they are synced.
	Save(ctx context.Context, checkpoints ...Checkpoint) error
}

// Fragments assembles payloads that arrive in pieces, across restarts. Keys are the transport's own.
// A payload that nothing was added to for a week is removed.
type Fragments interface {
	// Held returns how many bytes are synced under key.
	Held(key string) (int64, error)
	// Append syncs data at offset, and returns how many bytes are now held. Bytes that are already
	// held are passed over; an offset beyond them stores nothing. It can fail with hop.TooLarge, or for lack of room.
	// Keys that are equal up to their last slash are one sender's, and share its part of the disk.
	Append(ctx context.Context, key string, offset int64, data []byte) (held int64, err error)
	// Whole returns what is held, with its digest computed afresh. It stays held until Drop,
	// which is harmless to a message that was accepted with it.
	Whole(ctx context.Context, key string) (Payload, error)
	Drop(ctx context.Context, key string) error
}
