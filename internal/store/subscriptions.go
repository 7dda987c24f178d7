package store

import (
	"cmp"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/link"
)

// A Subscription has a recipient's messages copied to a consumer.
type Subscription struct {
	// Number is never used again, unlike Party and Name.
	Number  uint64  `cbor:"1,keyasint"`
	Party   string  `cbor:"2,keyasint"`
	Name    string  `cbor:"3,keyasint"`
	Version uint64  `cbor:"4,keyasint"`
	CutOver CutOver `cbor:"5,keyasint"`

	Recipient  string     `cbor:"6,keyasint"`
	Filter     string     `cbor:"7,keyasint,omitempty"`
	Continuity Continuity `cbor:"8,keyasint,omitempty"`
	// HadReader says, of an operator's subscription, that a party could read its recipient's mailbox at some time.
	HadReader bool `cbor:"17,keyasint,omitempty"`
	// Eras are those that still have copies, and last the present one.
	Eras []Era `cbor:"9,keyasint"`
	// Outlets are the eras' consumers, and earlier ones whose queues still hold copies.
	Outlets []Outlet `cbor:"10,keyasint"`

	Paused bool `cbor:"11,keyasint,omitempty"`
	// PausedByOperator keeps its party from resuming it.
	PausedByOperator bool `cbor:"16,keyasint,omitempty"`
	// Deleted keeps it only for the copies that wait. With Discarding they are not delivered.
	Deleted    bool `cbor:"12,keyasint,omitempty"`
	Discarding bool `cbor:"13,keyasint,omitempty"`
	// Arriving keeps it as it is, with all its eras, while its copies come from another home.
	Arriving bool `cbor:"14,keyasint,omitempty"`
	// Retiming says that copies may still lack a timer for an expiry that was added or shortened.
	Retiming bool `cbor:"15,keyasint,omitempty"`
}

// Operator is the party of the subscriptions that belong to no other.
const Operator = "relay:operator"

// A CutOver is the point in the journal at which a version began: it judges the messages whose
// position is above Position.
type CutOver struct {
	Position uint64    `json:"position" cbor:"1,keyasint"`
	At       time.Time `json:"at" cbor:"2,keyasint"`
}

// Continuity says, by the name of a property, what its change does to the copies that wait.
type Continuity map[string]string

// An Era is a run of versions whose copies share a recipient, a consumer and a policy.
type Era struct {
	// Since is its first version.
	Since  uint64 `cbor:"1,keyasint"`
	Queue  Queue  `cbor:"2,keyasint"`
	Policy Policy `cbor:"3,keyasint"`
	// EarlierRecipient is whose messages it has copied, if the subscription has named another since.
	EarlierRecipient string `cbor:"4,keyasint,omitempty"`
}

// An Outlet is a consumer with its queue. A salvage may know only the queue.
type Outlet struct {
	Queue    Queue         `cbor:"1,keyasint"`
	Consumer link.Consumer `cbor:"2,keyasint"`
}

// A Policy says how long copies are tried. Zero fields have their defaults.
type Policy struct {
	Retry Retry `json:"retry,omitzero" cbor:"1,keyasint"`
	// Expiry is how long after it was made a copy fails, unless it is delivered.
	Expiry Duration `json:"expiry,omitzero" cbor:"2,keyasint,omitempty"`
}

// Retry is as a route's.
type Retry struct {
	Attempts    int       `json:"attempts,omitzero" cbor:"1,keyasint,omitempty"`
	For         *Duration `json:"for,omitzero" cbor:"2,keyasint,omitempty"`
	Interval    Duration  `json:"interval,omitzero" cbor:"3,keyasint,omitempty"`
	MaxInterval Duration  `json:"max_interval,omitzero" cbor:"4,keyasint,omitempty"`
	Backoff     float64   `json:"backoff,omitzero" cbor:"5,keyasint,omitempty"`
}

// A Duration is written in JSON as "1h30m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// SubscriptionNumbers counts the subscriptions that were ever made.
const SubscriptionNumbers Counter = "subscriptions"

func decimal(n uint64) string { return strconv.FormatUint(n, 10) }

func (s *Subscription) key() key {
	return tableSubscriptions.key().name(s.Party).name(s.Name).name(decimal(s.Number))
}

// Subscriptions yields the subscriptions beyond a key that it has yielded: all of them, one party's,
// or those of one party and name.
func (r Reader) Subscriptions(after string, partyAndName ...string) iter.Seq2[string, *Subscription] {
	prefix := tableSubscriptions.key()
	for _, name := range partyAndName {
		// No stored name has the byte that ends one, and a name that does could pass for a whole key.
		if strings.Contains(name, "\x00") {
			return func(func(string, *Subscription) bool) {}
		}
		prefix = prefix.name(name)
	}
	return named[string, Subscription](r, prefix, after)
}

// PutSubscription stores a subscription.
func (t Tx) PutSubscription(s *Subscription) { put(t, s.key(), s) }

// DeleteSubscription removes a subscription that has no copies left.
func (t Tx) DeleteSubscription(s *Subscription) {
	t.tx.Delete(s.key())
	t.tx.Shred(s.key(), append(s.key(), 0)) // it may hold secrets
	t.SetCount(CopiesMade(s.Number), 0)
	for _, kind := range []MissKind{FilterFailed, OverQuota} {
		t.tx.Delete(missKey(s.Number, kind))
	}
}

// A MissKind is a reason, other than its filter's verdict, for which a subscription made no copy.
type MissKind byte

// The kinds of miss.
const (
	FilterFailed MissKind = 'f'
	OverQuota    MissKind = 'q'
)

// Misses tells of the messages that a subscription has missed for one reason.
type Misses struct {
	Count uint64 `json:"count" cbor:"1,keyasint"`
	First *Miss  `json:"first,omitempty" cbor:"2,keyasint,omitempty"`
	Last  *Miss  `json:"last,omitempty" cbor:"3,keyasint,omitempty"`
}

// A Miss is one such message.
type Miss struct {
	From    string    `json:"from" cbor:"1,keyasint"`
	ID      string    `json:"id" cbor:"2,keyasint"`
	At      time.Time `json:"at" cbor:"3,keyasint"`
	Version uint64    `json:"version" cbor:"4,keyasint"`
	Reason  string    `json:"reason" cbor:"5,keyasint"`
}

func missKey(subscription uint64, kind MissKind) key {
	return append(tableMisses.key().number(subscription), byte(kind))
}

// Misses returns what a subscription has missed.
func (r Reader) Misses(subscription uint64, kind MissKind) Misses {
	if stored := get[Misses](r, missKey(subscription, kind)); stored != nil {
		return *stored
	}
	return Misses{}
}

// AddMisses records more misses, and returns those before them.
func (t Tx) AddMisses(subscription uint64, kind MissKind, more Misses) Misses {
	before := t.Misses(subscription, kind)
	after := Misses{before.Count + more.Count, cmp.Or(before.First, more.First), more.Last}
	t.PutMisses(subscription, kind, after)
	return before
}

// PutMisses replaces what a subscription has missed.
func (t Tx) PutMisses(subscription uint64, kind MissKind, misses Misses) {
	put(t, missKey(subscription, kind), &misses)
}

// A Copy ties a record to the subscription that made it.
type Copy struct {
	_            struct{} `cbor:",toarray"`
	Subscription uint64
	// Era is the Since of the subscription's era.
	Era uint64
	// Timeless says that an operator's retry has lifted its expiry.
	Timeless bool
}

// Account returns the account that the copies of an era are charged to.
func (c Copy) Account() string {
	return "subscription/" + decimal(c.Subscription) + "/" + decimal(c.Era)
}

// copyCounters begins the names of the counters that follow from the unsettled copies.
const copyCounters = "copies/"

// CopiesMade counts all that a subscription has copied.
func CopiesMade(subscription uint64) Counter { return Counter("copied/" + decimal(subscription)) }

// CopiesUnsettled counts a subscription's copies that are queued, parked or dead.
func CopiesUnsettled(subscription uint64) Counter {
	return Counter(copyCounters + decimal(subscription))
}

// CopiesOfEra counts the unsettled copies of an era in a queue.
func (q Queue) CopiesOfEra(c Copy) Counter {
	return Counter(copyCounters + decimal(c.Subscription) + "/" + decimal(c.Era) + "/" + string(q))
}

// CopiesOfLane counts the unsettled copies of a group in a queue, but for those that are Uncounted.
func (q Queue) CopiesOfLane(lane Lane) Counter {
	return Counter(copyCounters + string(q) + "\x00" + string(lane))
}

// FirstUncounted is where Uncounted begins.
func (q Queue) FirstUncounted() Counter { return Counter("uncounted-from/" + q) }

// LastUncounted is where Uncounted ends.
func (q Queue) LastUncounted() Counter { return Counter("uncounted-to/" + q) }

// Uncounted returns a span of a queue that holds only copies, of which none is in CopiesOfLane. It may be zero.
func (r Reader) Uncounted(q Queue) Span {
	return Span{First: r.Count(q.FirstUncounted()), Last: r.Count(q.LastUncounted())}
}

// Withheld returns the queue, which no link reads, of the copies that may not go out for now.
func Withheld(subscription uint64) Queue { return Queue("withheld/" + decimal(subscription)) }

// CopyLanes returns what the lanes of a subscription's copies begin with. No name holds such a byte.
func CopyLanes(subscription uint64) Lane { return Lane("\x01" + decimal(subscription) + "\x01") }
