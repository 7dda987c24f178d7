package relay

import (
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/extract"
	"github.com/relay/relay/ordering"
	"github.com/relay/relay/relay/internal/settings"
)

// Terms are the part of an agreement that may differ by recipient. A field that is nil or empty
// is inherited: by an override from its party, and by a party from Config.Defaults.
type Terms struct {
	_ growing

	// Idempotent says whether handling a message twice is harmless: "true", "false" or
	// "perMessage" (the default). A message that says otherwise is refused.
	Idempotent string `yaml:"idempotent"`
	// Duplicates is "drop" (the default), or "flag" to deliver the repeat of an idempotent message, marked as one.
	Duplicates string `yaml:"duplicates"`
	// DuplicateWindow is how long an id is remembered. The default is 7 days.
	DuplicateWindow *time.Duration `yaml:"duplicate_window"`
	// DuplicateCount also forgets an id once the sender has sent so many more. The default, zero, sets no such limit.
	DuplicateCount *int `yaml:"duplicate_count"`
	// Quota caps the sender's unsettled bytes; zero sets no cap. By default a sender may hold as much
	// as it leaves free on the disk, and a party at most twice MaxPayload or 1 GiB, whichever is more.
	// An override's quota is counted apart.
	Quota *Size `yaml:"quota"`
	// Group is given to messages that have none, so that they keep their order.
	Group *string `yaml:"group"`
	// Extract takes the id and the group from payloads that come without them, over HTTP or through Node.Send.
	// It replaces an inherited one as a whole, and its Group comes before the one above.
	Extract *Extract `yaml:"extract"`
	// Wait is when an HTTP sender is answered, unless it says: "stored" (the default), "forwarded", "delivered" or "reply".
	Wait string `yaml:"wait"`

	// MaxWaiting caps the messages of a group that wait for a missing number. The default is 10,000; zero sets no cap.
	MaxWaiting *int `yaml:"max_waiting"`
	// GapTimeout is how long a number may be missing before that is reported. The default is 10 minutes; zero is for ever.
	GapTimeout *time.Duration `yaml:"gap_timeout"`
	// SkipGaps goes on without a number whose time has run out. By default only an operator does.
	SkipGaps *bool `yaml:"skip_gaps"`
	// GroupIdle closes a numbered group in which nothing has arrived for so long. The default is 30 days; zero is never.
	GroupIdle *time.Duration `yaml:"group_idle"`
	// GroupRemember is how long a closed group goes on refusing. It is never shorter than DuplicateWindow, the default.
	GroupRemember *time.Duration `yaml:"group_remember"`

	// ReceiptTimeout is how long a message may stay undelivered before it is overdue. The default, zero, is for ever.
	ReceiptTimeout *time.Duration `yaml:"receipt_timeout"`
	// NotifyFailure sends the sender a notice of a failed or overdue message, or a gap. It is off by default.
	NotifyFailure *bool `yaml:"notify_failure"`
	// NotifyDelivery sends the sender a notice of each delivery. It is off by default.
	NotifyDelivery *bool `yaml:"notify_delivery"`
}

// Extract says where in a JSON payload the id and the group stand, as JSON Pointers such as /order/number.
type Extract struct {
	_ growing

	// ID may also be "digest", which makes the payload's digest the id.
	ID    string `yaml:"id"`
	Group string `yaml:"group"`
}

// over returns the inherited terms with those that t sets in their place.
func (t Terms) over(terms engine.Terms, at settings.Field) engine.Terms {
	switch at.Key("idempotent").OneOf(t.Idempotent, "true", "false", "perMessage") {
	case "true":
		terms.Idempotent = ordering.Always
	case "false":
		terms.Idempotent = ordering.Never
	case "perMessage":
		terms.Idempotent = ordering.PerMessage
	}
	if duplicates := at.Key("duplicates").OneOf(t.Duplicates, "drop", "flag"); duplicates != "" {
		terms.FlagDuplicates = duplicates == "flag"
	}
	if wait := at.Key("wait").OneOf(t.Wait, "stored", "forwarded", "delivered", "reply"); wait != "" {
		terms.Wait = engine.Wait(wait)
	}
	terms.Window.Time = inherit(at.Key("duplicate_window"), t.DuplicateWindow, terms.Window.Time)
	terms.Window.Count = uint64(inherit(at.Key("duplicate_count"), t.DuplicateCount, int(terms.Window.Count)))
	terms.Quota = int64(inherit(at.Key("quota"), t.Quota, Size(terms.Quota)))
	terms.QuotaIsSet = terms.QuotaIsSet || t.Quota != nil
	terms.ReceiptTimeout = inherit(at.Key("receipt_timeout"), t.ReceiptTimeout, terms.ReceiptTimeout)

	limits := &terms.Sequencing
	limits.MaxWaiting = inherit(at.Key("max_waiting"), t.MaxWaiting, limits.MaxWaiting)
	limits.GapTimeout = inherit(at.Key("gap_timeout"), t.GapTimeout, limits.GapTimeout)
	limits.Idle = inherit(at.Key("group_idle"), t.GroupIdle, limits.Idle)
	limits.Remember = inherit(at.Key("group_remember"), t.GroupRemember, limits.Remember)

	replace(&terms.SkipGaps, t.SkipGaps)
	replace(&terms.NotifyFailure, t.NotifyFailure)
	replace(&terms.NotifyDelivery, t.NotifyDelivery)
	replace(&terms.Group, t.Group)
	if t.Group != nil && (&hop.Envelope{From: "a", To: "b", Group: *t.Group}).Validate() != nil {
		at.Key("group").Bad(*t.Group, "cannot be a group: %s", textRule)
	}
	if t.Extract != nil {
		terms.Extract = t.Extract.plan(at.Key("extract"))
	}

	if t.DuplicateWindow != nil && *t.DuplicateWindow == 0 {
		at.Key("duplicate_window").Warn("is zero, so a retry of a message that is already delivered is delivered again")
	}
	if (t.Duplicates != "" || t.Idempotent != "") && terms.FlagDuplicates && terms.Idempotent == ordering.Never {
		at.Key("duplicates").Warn("flag has no effect, since only idempotent messages are flagged and idempotent is false")
	}
	if (t.SkipGaps != nil || t.GapTimeout != nil) && terms.SkipGaps && limits.GapTimeout == 0 {
		at.Key("skip_gaps").Warn("has no effect, since gap_timeout is zero")
	}
	return terms
}

func replace[T any](inherited, set *T) {
	if set != nil {
		*inherited = *set
	}
}

func (x Extract) plan(at settings.Field) engine.Extract {
	planned := engine.Extract{ID: x.ID, Group: x.Group}
	if x.ID == "digest" {
		planned.ID, planned.IDFromDigest = "", true
	}
	if extract.CheckPointer(planned.ID) != nil {
		at.Key("id").Bad(x.ID, "is neither a JSON Pointer, such as /order/id, nor the word digest")
	}
	if extract.CheckPointer(x.Group) != nil {
		at.Key("group").Bad(x.Group, "is not a JSON Pointer, such as /order/number")
	}
	return planned
}
