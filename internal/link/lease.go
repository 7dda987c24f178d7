package link

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
)

// A Courier is the transport of a lease link. The engine takes a message, lends it to Carry and
// settles it by the result: many groups at once, one message of a group at a time.
type Courier interface {
	// Carry makes one attempt, and returns within its own deadline.
	Carry(ctx context.Context, m *Message) Result
}

// A Verdict is what one attempt showed.
type Verdict uint8

const (
	// Retry is a failure of this message. It is tried again by the route's policy, and holds its group.
	Retry Verdict = iota
	// Done means that the recipient has the message.
	Done
	// Refuse is a failure that resending cannot cure: the message becomes a dead letter at once.
	Refuse
	// Down is surely the link's fault: there is no connection, or a proxy refuses.
	Down
	// Unanswered is a time-out or a gateway's error: the link is down, unless other groups get through.
	Unanswered
	// Denied is refused credentials or a request to slow down. It is not the message's fault, but may hold
	// only for its sender or its recipient.
	Denied
	// Gone is Denied until an operator resumes the link.
	Gone
	// Sent means that the message went out, and that its receipt comes by another way. It holds its group
	// until then, and is sent again, by the route's policy, if none has come after RetryAfter.
	Sent
)

// A Result is how an attempt ended.
type Result struct {
	Verdict Verdict
	// Reason is shown to operators and to the sender, so it holds no secret and no payload.
	Reason string
	// Code goes with Refuse; the default is hop.Refused. With Retry and Sent it is the code of giving up; the
	// default is hop.RetriesExhausted. With Done it says why the reply was not kept.
	Code hop.Code
	// RetryAfter is the least time to wait, if the far end named one.
	RetryAfter time.Duration
	// Reply goes with Done, for a message that wants one. The engine addresses it, and stores it
	// in the write that settles the message.
	Reply *Reply
	// Evidence goes with Done, and is stored in that write too.
	Evidence *Evidence
}

// Evidence is a signed receipt. It is kept apart from its message, and usually for much longer.
type Evidence struct {
	// Party is who signed it, or, if this node did, who was given it.
	Party       string
	ContentType string
	Data        []byte
	// Covers tells one signed form of a message from another.
	Covers hop.Digest
	// Says is equal for all forms of a message that tell its recipient the same.
	Says hop.Digest
	Keep time.Duration
}

// A Reply is a recipient's immediate answer.
type Reply struct {
	ContentType, ContentEncoding string
	// Payload and Release are the results of Intake.Spool. Release may be nil.
	Payload Payload
	Release func()
}

// A Converter turns a message into what its recipient asked for. It changes the payload and the
// envelope's description of it; what cannot be converted fails with hop.ConversionFailed.
// It gives up once ctx has ended, and so may the reading of the payload that it has made.
type Converter func(ctx context.Context, m *Message) error
