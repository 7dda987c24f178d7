package channel

import (
	"crypto/rand"
	"crypto/sha256"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// How the protocol shows in HTTP. The CBOR keys below are part of it too: never reuse or renumber one.
const (
	Path          = "/hop/v1/"
	ContentType   = "application/vnd.relay.hop"
	SessionHeader = "Relay-Session"
)

// An ID is a transaction id, or another random value of the protocol.
type ID [16]byte

// NewID returns a random ID.
func NewID() (id ID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}

// origin is the mark of a store that has received nothing. What was meant for another store cannot follow it.
func origin(store string) Mark {
	sum := sha256.Sum256([]byte(store))
	return Mark{Batch: ID(sum[:])}
}

// A Body is a request or a response.
type Body struct {
	Head
	Outcomes []hop.Outcome
	Messages []Message
	// Data is the bytes of the batch's fragment.
	Data []byte

	claims claims
}

// A Message is one of a batch. Its Payload is nil if that came before it, in fragments.
type Message struct {
	hop.Envelope
	Payload link.Payload
}

// A Head begins every body.
type Head struct {
	// Node and Store are those of the end that wrote it.
	Node  string `cbor:"1,keyasint"`
	Store string `cbor:"2,keyasint"`

	// Terms are a negotiation's offer or agreement, and Session the agreement's id.
	Terms   *Terms `cbor:"3,keyasint,omitempty"`
	Session string `cbor:"4,keyasint,omitempty"`

	// Batch describes the frames that follow, and Mark what the writer holds of the other direction.
	Batch *Batch `cbor:"5,keyasint,omitempty"`
	Mark  *Mark  `cbor:"6,keyasint,omitempty"`

	// Turn is given by the server, and sent back once with the dialler's mark, to prove that the mark
	// is fresh. Again says that it was not, and that the server has ignored it.
	Turn  ID   `cbor:"7,keyasint,omitzero"`
	Again bool `cbor:"8,keyasint,omitempty"`
	// Wait is how long a pull may wait for something to carry.
	Wait time.Duration `cbor:"9,keyasint,omitempty"`
	// More invites the dialler to pull again while it stores this batch, which it then names as Storing.
	More    bool `cbor:"10,keyasint,omitempty"`
	Storing ID   `cbor:"11,keyasint,omitzero"`
	// NoRoom is why the dialler did not store the last batch that it pulled.
	NoRoom *hop.Error `cbor:"12,keyasint,omitempty"`
	// Full lists the flows towards the writer that it has no room for.
	Full []link.Flow `cbor:"13,keyasint,omitempty"`
	// Space is the writer's room for payloads.
	Space link.Space `cbor:"14,keyasint,omitzero"`
}

// A Batch is a unit of work: it is stored whole with the mark that it leads to, or not at all.
type Batch struct {
	ID      ID `cbor:"1,keyasint"`
	Follows ID `cbor:"2,keyasint"`
	// Channel is the id of the empty batch that opened the channel, whose Number is 0.
	Channel ID     `cbor:"3,keyasint"`
	Number  uint64 `cbor:"4,keyasint,omitempty"`
	// Position is how far the channel has come with this batch.
	Position
	// Resend, in an opening batch, says that the receiver may have lost outcomes. To hear them again,
	// it must send again what has none.
	Resend   bool      `cbor:"7,keyasint,omitempty"`
	Fragment *Fragment `cbor:"8,keyasint,omitempty"`
	// Abandoned are payloads whose fragments the receiver is to drop.
	Abandoned []hop.Digest `cbor:"11,keyasint,omitempty"`
}

func (b *Batch) opens() bool { return b.Number == 0 }

// A Position is a place in each of the sender's two queues. The receiver only keeps it.
type Position struct {
	Messages uint64 `cbor:"5,keyasint,omitempty"`
	Outcomes uint64 `cbor:"6,keyasint,omitempty"`
	// Withdrawals is the count of link.Stream.
	Withdrawals uint64 `cbor:"9,keyasint,omitempty"`
}

// A Fragment is a place in the payload with some digest.
type Fragment struct {
	Digest hop.Digest `cbor:"1,keyasint"`
	Offset int64      `cbor:"2,keyasint,omitempty"`
}

// A Mark is what a receiver durably holds: the last batch that it stored, and so all before it.
type Mark struct {
	Batch   ID     `cbor:"1,keyasint"`
	Channel ID     `cbor:"3,keyasint,omitzero"`
	Number  uint64 `cbor:"4,keyasint,omitempty"`
	Position
	// Resend is the last opening batch that asked for that.
	Resend ID `cbor:"7,keyasint,omitzero"`
	// Partial is where the payload that last came in fragments goes on, and Earlier where others do, oldest first.
	Partial Fragment   `cbor:"8,keyasint,omitzero"`
	Earlier []Fragment `cbor:"10,keyasint,omitempty"`
}

func invalid(format string, args ...any) error {
	return hop.Errorf(hop.InvalidRequest, format, args...)
}

// lacksRoom reports whether a batch was refused only because of its messages' bulk.
func lacksRoom(err error) bool {
	code := hop.CodeOf(err)
	return code == hop.QuotaExceeded || code == hop.DiskFull
}
