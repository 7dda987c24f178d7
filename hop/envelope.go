package hop

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
)

// An Envelope is all that travels with a payload. A message's identity is (From, ID) at every hop.
//
// The CBOR keys are part of the wire and disk formats: never reuse or renumber one.
type Envelope struct {
	ID   string `json:"id" cbor:"1,keyasint,omitempty"`
	From string `json:"from" cbor:"2,keyasint,omitempty"`
	To   string `json:"to" cbor:"3,keyasint,omitempty"`

	// Group is the unit of order, scoped by From and To. Without one, nothing waits.
	Group string `json:"group,omitempty" cbor:"4,keyasint,omitempty"`
	// Sequence is the sender's number in the group, from 1. Zero means unnumbered.
	Sequence uint64 `json:"sequence,omitempty" cbor:"5,keyasint,omitempty"`
	// Last closes a numbered group.
	Last bool `json:"last,omitempty" cbor:"6,keyasint,omitempty"`
	// Passed tells a new last hop up to which number a group has gone another way, and PassedAt when it was
	// last active, in microseconds since 1970. Only a node sets them, after a change of routes.
	Passed   uint64 `json:"-" cbor:"28,keyasint,omitempty"`
	PassedAt uint64 `json:"-" cbor:"29,keyasint,omitempty"`

	// Lane keeps messages without a group in order, as if it were their group. A source sets it to its
	// partition. It passes from node to node, and no recipient sees it.
	Lane string `json:"-" cbor:"24,keyasint,omitempty"`

	// Conversation is a label across groups and directions. It never affects order.
	Conversation string `json:"conversation,omitempty" cbor:"7,keyasint,omitempty"`
	// InReplyTo is the id of the message, from this one's To to its From, that this one answers.
	InReplyTo string `json:"in_reply_to,omitempty" cbor:"8,keyasint,omitempty"`
	// ReplyWanted asks the last hop to send a webhook's response back as a reply.
	ReplyWanted bool `json:"reply_wanted,omitempty" cbor:"9,keyasint,omitempty"`

	Type            string `json:"type,omitempty" cbor:"10,keyasint,omitempty"`
	ContentType     string `json:"content_type,omitempty" cbor:"11,keyasint,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty" cbor:"12,keyasint,omitempty"`
	// Size and Digest describe the payload as the sender wrote it.
	Size   int64  `json:"size" cbor:"13,keyasint,omitempty"`
	Digest Digest `json:"digest" cbor:"14,keyasint"`

	// Idempotent says that handling the message twice does no harm. The first hop decides it.
	Idempotent bool `json:"idempotent,omitempty" cbor:"15,keyasint,omitempty"`
	// Expires is when the message fails, unless it has been delivered.
	Expires time.Time `json:"expires,omitzero" cbor:"16,keyasint,omitzero"`
	// Resent says that the message may have been delivered already, so that only its last hop can tell
	// whether it has expired. It passes from node to node, and no recipient sees it.
	Resent bool `json:"-" cbor:"25,keyasint,omitempty"`

	// Stamp is when the first hop stored the message, in microseconds since 1970, and rises with each message there.
	// The replay of a range has the time of its original instead.
	// Forgotten is the stamp up to which that hop had let this sender's ids go, so that they could be used again.
	// Both pass from node to node, and are zero if the first hop set none.
	Stamp     uint64 `json:"-" cbor:"26,keyasint,omitempty"`
	Forgotten uint64 `json:"-" cbor:"27,keyasint,omitempty"`

	// Properties are the sender's own, with lower-case names.
	Properties map[string]string `json:"properties,omitempty" cbor:"17,keyasint,omitempty"`
	// CloudEvent holds the attributes of an event that came in binary mode, without their prefix.
	CloudEvent  map[string]string `json:"cloudevent,omitempty" cbor:"18,keyasint,omitempty"`
	TraceParent string            `json:"traceparent,omitempty" cbor:"19,keyasint,omitempty"`
	TraceState  string            `json:"tracestate,omitempty" cbor:"20,keyasint,omitempty"`

	// Derived is set on a message that a node made from another, whose id is Original.
	Derived  Derivation `json:"derived,omitempty" cbor:"21,keyasint,omitempty"`
	Original string     `json:"original,omitempty" cbor:"22,keyasint,omitempty"`

	// Subscription and SubscriptionVersion name, on a copy, the subscription that made it.
	Subscription        string `json:"subscription,omitempty" cbor:"30,keyasint,omitempty"`
	SubscriptionVersion uint64 `json:"subscription_version,omitempty" cbor:"31,keyasint,omitempty"`

	// Hops counts the peer links that the message has crossed. The receiving node adds one.
	// A webhook's call from one node to another counts as one too.
	Hops int `json:"hops,omitempty" cbor:"23,keyasint,omitempty"`
}

// A Derivation says why a node made a message from another.
type Derivation string

// The ways in which a node derives a message.
const (
	Repeat Derivation = "repeat" // the sender sent an idempotent message again
	Replay Derivation = "replay" // an operator had it delivered again
	Notice Derivation = "notice" // news of the original, for its sender
	Copy   Derivation = "copy"   // a subscription matched the original
)

// A Digest is the SHA-256 of a payload. As text it has the form of RFC 9530: sha-256=:base64:.
type Digest [sha256.Size]byte

const digestPrefix = "sha-256=:"

// String returns the digest as a Content-Digest value.
func (d Digest) String() string { return string(d.text()) }

func (d Digest) text() []byte {
	text := append(make([]byte, 0, 64), digestPrefix...)
	return append(base64.StdEncoding.AppendEncode(text, d[:]), ':')
}

// MarshalText returns the form of String.
func (d Digest) MarshalText() ([]byte, error) { return d.text(), nil }

// UnmarshalText reads the form of String.
func (d *Digest) UnmarshalText(text []byte) error {
	encoded, opened := strings.CutPrefix(string(text), digestPrefix)
	encoded, closed := strings.CutSuffix(encoded, ":")
	sum, err := base64.StdEncoding.DecodeString(encoded)
	if !opened || !closed || err != nil || len(sum) != len(d) {
		return fmt.Errorf("digest %.80q is not of the form sha-256=:base64:", text)
	}
	copy(d[:], sum)
	return nil
}

// MarshalBinary returns the 32 bytes. Encoders would otherwise take an array byte by byte.
func (d Digest) MarshalBinary() ([]byte, error) { return d[:], nil }

// UnmarshalBinary reads the form of MarshalBinary.
func (d *Digest) UnmarshalBinary(data []byte) error {
	if len(data) != len(d) {
		return fmt.Errorf("a digest has %d bytes, not %d", len(d), len(data))
	}
	*d = Digest(data)
	return nil
}
