package engine

import (
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// A Ref is a message's identity.
type Ref = store.Ref

// A GroupRef is a group's identity.
type GroupRef struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Group string `json:"group"`
}

// A Status is the sender's view of a message.
type Status struct {
	hop.Receipt
	Group    string `json:"group,omitempty"`
	Sequence uint64 `json:"sequence,omitempty"`
	// Overdue says that the message was reported as late, and still has no final outcome.
	Overdue bool `json:"overdue,omitempty"`
	// Reply is the id of the first answer to the message.
	Reply string      `json:"reply,omitempty"`
	Trail []hop.Event `json:"trail"`
}

// A Query selects among messages. Zero fields select all.
type Query struct {
	ID pattern.Pattern
	// Party is the sender or the recipient.
	Party, To    string
	Conversation string
	Standing     Standing
	// Since and Until bound when this node stored the message. Since is included, and Until is not.
	Since, Until time.Time

	State   hop.State
	Overdue bool
	Group   string
	Paging
}

// Paging asks for one page of a list.
type Paging struct {
	// After is the Next of the previous page.
	After string
	// Limit is 100 if zero, and at most 1,000.
	Limit int
}

// A Page is part of a list. Each call does bounded work, so a page may be short or empty while
// Next is set; the list has ended when Next is empty.
type Page[T any] struct {
	Items []T
	Next  string
}

// A Pull asks a mailbox for messages.
type Pull struct {
	// Max is how many, from 1 to 1,000. Their payloads in memory add up to about 8 MiB at most.
	Max int
	// Wait is how long to wait for the first.
	Wait time.Duration
	// Lease is how long they stay with the caller; zero is the route's.
	Lease time.Duration
	// Holder, if set, is whose share of the node's memory the messages count against. The pull gets fewer if that is short.
	Holder string
}

// A Lease is the answer to a pull. With no messages it has no ID.
type Lease struct {
	ID       string
	Expires  time.Time
	Messages []link.Message
	// Memory is for the caller to release once it has passed the messages on.
	Memory *memory.Claim
}

// A Refusal names a leased message that its recipient will not take.
type Refusal struct {
	Ref
	Reason string `json:"reason"`
}

// A HandBack names a leased message that its recipient wants again later.
type HandBack struct {
	Ref
	// After is how long it waits; zero leaves that to the retry policy.
	After  Duration `json:"after"`
	Reason string   `json:"reason"`
}

// An Ack says what acknowledging a lease did. A repeat gets the same answer.
type Ack = store.Ack
