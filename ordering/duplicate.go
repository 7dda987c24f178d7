package ordering

import (
	"time"

	"github.com/relay/relay/hop"
)

// Idempotence is an agreement's word on whether a party's messages may be handled twice.
type Idempotence uint8

// The three values of ebXML's "idempotent" element.
const (
	PerMessage Idempotence = iota // each message says; one that does not is not idempotent
	Always
	Never
)

// Resolve combines the agreement with what a message said, which is nil if it said nothing.
// A message that contradicts its agreement is hop.Inconsistent.
func (i Idempotence) Resolve(asked *bool) (bool, error) {
	if i == PerMessage {
		return asked != nil && *asked, nil
	}
	agreed := i == Always
	if asked != nil && *asked != agreed {
		return false, hop.Errorf(hop.Inconsistent, "the message says idempotent=%t, but the agreement says %t", *asked, agreed)
	}
	return agreed, nil
}

// A Window is how long a sender's ids are remembered: for Time, and no further back than its last
// Count messages if Count is not zero.
type Window struct {
	Time  time.Duration
	Count uint64
}

// Remembers reports whether an id is still taken, given its age and how many messages its sender
// has had accepted since. The caller keeps an id beyond that while its message is unsettled.
func (w Window) Remembers(age time.Duration, newer uint64) bool {
	return age < w.Time && (w.Count == 0 || newer < w.Count)
}

// Content is what must be equal for a second message under one id to be a repeat of the first.
type Content struct {
	Digest    hop.Digest
	To, Group string
	Sequence  uint64
}

// Repeats returns nil if c repeats first, and otherwise hop.IDConflict with what differs.
func (c Content) Repeats(first Content) error {
	var differs string
	switch {
	case c == first:
		return nil
	case c.To != first.To:
		differs = "recipient"
	case c.Group != first.Group:
		differs = "group"
	case c.Sequence != first.Sequence:
		differs = "sequence number"
	default:
		differs = "payload"
	}
	return hop.Errorf(hop.IDConflict, "this id was already used for a message with another %s", differs)
}
