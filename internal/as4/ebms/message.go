// Package ebms reads and writes the messages of AS4: ebMS 3.0 headers in SOAP with attachments.
//
// To send, fill in a [Message] and [Pack] it. To receive, [Read] the header, choose a [Policy] by
// what it claims, [Received.Verify] the message, and only then trust it and [Received.Unpack] its
// payloads. Every error that this package returns is an [*Error].
package ebms

import (
	"cmp"
	"strings"
	"time"

	"github.com/relay/relay/internal/link"
)

// Values that ebMS and AS4 define.
const (
	DefaultMPC     = core + "defaultMPC"
	InitiatorRole  = core + "initiator"
	ResponderRole  = core + "responder"
	TestService    = core + "service"
	TestAction     = core + "test"
	DefaultService = "http://docs.oasis-open.org/ebxml-msg/as4/200902/service"
	DefaultAction  = "http://docs.oasis-open.org/ebxml-msg/as4/200902/action"
)

// A Message is what one SOAP envelope holds: a user message, signals, or both.
type Message struct {
	User    *UserMessage
	Signals []Signal
	// Routing is the RoutingInput of a multi-hop signal. It is read, never written, and nothing
	// vouches for it.
	Routing *UserMessage
	// Fault is the SOAP Fault in the Body, if any.
	Fault *Fault
}

// ID returns the id of the user message, or else of the first signal.
func (m *Message) ID() string {
	switch {
	case m.User != nil:
		return m.User.ID
	case len(m.Signals) > 0:
		return m.Signals[0].ID
	}
	return ""
}

// Info identifies a user message or a signal.
type Info struct {
	ID string
	// RefTo is the id of the message that this one answers, if any.
	RefTo string
	// Timestamp is written to the millisecond.
	Timestamp time.Time
}

// A UserMessage carries business data.
type UserMessage struct {
	Info
	// MPC is the message's channel. Empty means DefaultMPC.
	MPC      string
	From, To Party
	// Agreement is left out if its Value is empty.
	Agreement      Typed
	PMode          string
	Service        Typed
	Action         string
	ConversationID string
	Properties     []Property
	Parts          []Part
}

// IsTest reports whether the message must be acknowledged without being delivered.
func (u *UserMessage) IsTest() bool { return strings.TrimSpace(u.Service.Value) == TestService }

// Property returns the value of the first message property of that name, or "".
func (u *UserMessage) Property(name string) string {
	for _, p := range u.Properties {
		if p.Name == name {
			return p.Value
		}
	}
	return ""
}

// A Party is one end of an exchange. It has at least one id.
type Party struct {
	IDs  []Typed
	Role string
}

// Typed is a value with an optional type, which names the scheme that it belongs to.
type Typed struct{ Type, Value string }

// A Property belongs to a message or a part. One whose value is empty is not written.
type Property struct{ Name, Type, Value string }

// A Part is one payload of a user message.
type Part struct {
	// ContentID names an attachment, without "cid:". Pack derives one if it is empty.
	ContentID string
	// InBody says that the payload is an XML element in the SOAP Body. It is never compressed.
	InBody bool
	// ContentType is the type of the payload itself. It travels as the part properties MimeType and
	// CharacterSet, and Unpack falls back on the MIME header.
	ContentType string
	// Filename travels in a MIME header, which no signature covers. Unpack sets it.
	Filename string
	// Compressed says that the payload travels gzipped.
	Compressed bool
	// Properties are all but MimeType, CharacterSet and CompressionType.
	Properties []Property
	// Payload is the plain content. Unpack sets it.
	Payload link.Payload

	href, compression string
}

// Location says where a received part is: a URL, or "Body".
func (p Part) Location() string { return cmp.Or(p.href, "Body") }

// A Signal is a receipt, a pull request or a list of errors.
type Signal struct {
	Info
	Receipt *Receipt
	Pull    *PullRequest
	Errors  []*Error
}

// A PullRequest asks for the next message of a channel.
type PullRequest struct {
	// MPC is DefaultMPC if the request names none.
	MPC string
}

// A Fault is a SOAP Fault.
type Fault struct {
	// Code has no prefix: Sender or Receiver, or what SOAP 1.1 and other products say.
	Code   string
	Reason string
}
