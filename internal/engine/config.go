package engine

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// Config is what an engine works by. The caller has checked it; zero means zero, not a default.
type Config struct {
	// Routes are tried in order.
	Routes []Route
	// With no Parties and no Peers the node is open: anyone may send to, and read, anything.
	Parties map[string]Party
	Peers   map[string]Peer
	// Sources gives the recipients that each source may send to.
	Sources map[string]pattern.List
	// Channels tells, for each source that is an AS4 pull, whose channel it reads and which.
	Channels map[string]string
	// SourceSenders are the names that sources send under.
	SourceSenders []string
	// Defaults are the terms of every sender that is not a party.
	Defaults Terms
	// MaxPayload is the largest payload, in bytes.
	MaxPayload  int64
	Subscribing Subscribing
	Log         zerolog.Logger
	// BeforeSwitch, if set, is called once Reconfigure can no longer refuse the configuration, and before any
	// message is placed by it. It must not wait for anything.
	BeforeSwitch func()

	role role
}

// Subscribing is what subscriptions need from outside the engine. Its functions must not wait for anything.
type Subscribing struct {
	Compile func(text string) (link.Filter, error)
	// Check refuses, with a *hop.Error, a webhook or topic that is malformed or that a party may not name.
	Check func(party string, consumer link.Consumer) error
	// Defaults are the terms of every subscriber that is not a party.
	Defaults SubscriberTerms
	// Retention is for the messages of a recipient that has no route, and for their copies.
	Retention time.Duration
}

// SubscriberTerms are the part of an agreement that is about subscriptions.
type SubscriberTerms struct {
	// Mailboxes are those that may be consumers, of all that the party may read. Empty, it allows any but other parties' own.
	Mailboxes pattern.List
	// Max is how many subscriptions the party may have.
	Max int
	// Quota caps the unsettled bytes of each; zero sets no cap, and lifts the party's share of the disk.
	Quota int64
}

// A Kind is a kind of link.
type Kind string

// The kinds of link. A source is no way out, but is paused and shown like one.
const (
	Mailbox  Kind = "mailbox"
	Webhook  Kind = "webhook"
	AS4      Kind = "as4"
	Kafka    Kind = "kafka"
	PeerLink Kind = "peer"
	Source   Kind = "source"
)

// A Route leads the recipients that match To to one link.
type Route struct {
	To   pattern.Pattern
	Kind Kind
	// Name is the route's stable name, or for PeerLink the peer's. Kind and Name identify the
	// link's queue, except that each mailbox has its own, named after its recipient.
	Name string
	// Party, if set, is the party whose agreement says where the link leads, or who may pull from it.
	Party string
	// FinalRecipients, if set, returns those to whom a message's properties would have Party pass it on.
	FinalRecipients func(*hop.Envelope) []string
	// SenderOf, if set, returns the name to which Party would pass on an answer to a message id.
	SenderOf func(id string) (name string, found bool)
	// Retention is how long settled messages are kept.
	Retention time.Duration
	Retry     RetryPolicy
	// Admit, if set, refuses at the door what the link could never carry, with a *hop.Error.
	// It must not wait for anything.
	Admit func(*hop.Envelope) error
	// Barred are recipients that match To, but whose names the link would take for another's topic.
	Barred []string
	// Convert, if set, is applied to all that the link is given.
	Convert link.Converter
	// Lease is how long a mailbox's pull holds its messages, unless the pull says.
	Lease time.Duration
	// Overdue, if set, reports a message that is still undelivered after some time, whoever sent it.
	Overdue Overdue

	// fixed, if set, is the queue of all that takes the route.
	fixed store.Queue
}

// Overdue says when a message is reported as late, and in which words.
type Overdue struct {
	After  time.Duration
	Reason string
}

// A Party is a named sender or recipient, with its agreement.
type Party struct {
	// Generation rises when the name passes to another party.
	Generation int
	MaySendTo  pattern.List
	// MayRead lists the mailboxes that it may read besides its own.
	MayRead pattern.List
	Terms   Terms
	// Overrides replace Terms for some recipients; the first match wins.
	Overrides     []Override
	Subscriptions SubscriberTerms
	// KeepReceipts is how long the receipts of its AS4 agreement are kept. It is nil unless that has signatures.
	KeepReceipts *time.Duration
}

// An Override holds a party's whole terms towards some recipients.
type Override struct {
	To    pattern.Pattern
	Terms Terms
	// OwnQuota counts these recipients' messages against Terms.Quota alone, not against the party's.
	OwnQuota bool
}

// A Peer is another node, and what it may speak for.
type Peer struct {
	MaySendAs, MaySendTo pattern.List
	// Quota caps the unsettled bytes that came from it. With zero it has a share of the disk.
	Quota int64
	Retry RetryPolicy
	// ReceiveOnly says that it is sent no message, not even a reply.
	ReceiveOnly bool
}

// Terms are the part of an agreement that may differ by recipient.
type Terms struct {
	Idempotent ordering.Idempotence
	// FlagDuplicates delivers the repeat of an idempotent message, marked as one.
	FlagDuplicates bool
	Window         ordering.Window
	// Quota caps the sender's unsettled bytes; zero sets no cap.
	Quota int64
	// QuotaIsSet says that an operator chose Quota. Otherwise the sender is also kept to a share of the disk.
	QuotaIsSet bool
	// Group is given to messages that have none.
	Group   string
	Extract Extract
	// Wait is when the sender is answered, unless it says.
	Wait Wait
	// Sequencing applies at the last hop. Its Remember is raised to the window's time.
	Sequencing ordering.Limits
	// SkipGaps gives up on a missing number when it times out.
	SkipGaps bool
	// ReceiptTimeout is how long a message may stay undelivered before it is overdue; zero is for ever.
	ReceiptTimeout time.Duration
	// NotifyFailure and NotifyDelivery have notices sent to the sender. Failure covers overdue messages and gaps.
	NotifyFailure, NotifyDelivery bool
}

// Extract says where in a JSON payload the id and the group stand, as JSON Pointers.
type Extract struct {
	ID, Group string
	// IDFromDigest makes the payload's digest the id.
	IDFromDigest bool
}

// A Wait is the moment at which a sender is answered.
type Wait string

// The moments that a sender can wait for.
const (
	WaitStored    Wait = "stored"
	WaitForwarded Wait = "forwarded"
	WaitDelivered Wait = "delivered"
	WaitReply     Wait = "reply"
)

// DefaultTerms returns the terms of an agreement that says nothing.
func DefaultTerms() Terms {
	const day = 24 * time.Hour
	return Terms{
		Window:     ordering.Window{Time: 7 * day},
		Wait:       WaitStored,
		Sequencing: ordering.Limits{MaxWaiting: 10_000, GapTimeout: 10 * time.Minute, Idle: 30 * day},
	}
}

// Defaults of the settings outside an agreement.
const (
	DefaultRetention  = 24 * time.Hour
	DefaultLease      = 30 * time.Second
	DefaultMaxPayload = 2 << 30
)
