package store

import (
	"iter"
	"strings"

	"github.com/relay/relay/hop"
)

// recipientMark parts an account from a recipient. No name holds it.
const recipientMark = "\x01"

// RecipientAccount returns the part of an account that is for one recipient. What is charged to it is
// charged to the whole account too.
func RecipientAccount(account, to string) string { return account + recipientMark + to }

// PartsOf yields the names under which RecipientAccount has charged an account, and which had a backlog at the last sync.
func (r Reader) PartsOf(account string) iter.Seq[string] {
	return r.countersUnder(Usage(RecipientAccount(account, "")))
}

// FlowAccount returns the part of a RecipientAccount that is from one sender.
func FlowAccount(recipientAccount, from string) string {
	return recipientAccount + recipientMark + from
}

// Usages returns the counters of the backlogs that a record belongs to. Any may be empty.
func (r *Record) Usages() (whole, recipient, flow Counter) {
	first, last := strings.Index(r.Account, recipientMark), strings.LastIndex(r.Account, recipientMark)
	switch {
	case r.Account == "":
		return "", "", ""
	case first < 0:
		return Usage(r.Account), "", ""
	case first == last:
		return Usage(r.Account[:first]), Usage(r.Account), ""
	}
	return Usage(r.Account[:first]), Usage(r.Account[:last]), Usage(r.Account)
}

// NumberedUsage returns the counter of the numbered messages in a FlowAccount.
func NumberedUsage(flowAccount string) Counter { return Usage(flowAccount + recipientMark) }

// ChargedTo returns all the counters that hold an unsettled record's charge. Any may be empty.
func (r *Record) ChargedTo() [6]Counter {
	whole, recipient, flow := r.Usages()
	var sender, replies, numbered Counter
	if flow != "" {
		sender = SenderUsage(r.Account)
	}
	if flow != "" && r.Via == "" {
		replies = ReplyUsage(r.Account)
	}
	if flow != "" && r.Envelope.Sequence != 0 {
		numbered = NumberedUsage(r.Account)
	}
	return [...]Counter{whole, recipient, flow, sender, replies, numbered}
}

// leastEnvelopeCharge lets empty messages count too.
const leastEnvelopeCharge = 256

// Charge is what the record counts against a quota: its payload and its envelope. The first format
// charged the least for every envelope, and its records, which name no recipient's account, must give back no more.
func (r *Record) Charge() int64 {
	if r.slimCharge != 0 {
		return r.slimCharge
	}
	e := &r.Envelope
	if !strings.Contains(r.Account, recipientMark) {
		return e.Size + leastEnvelopeCharge
	}
	return e.Size + int64(max(EnvelopeSize(e), leastEnvelopeCharge))
}

// EnvelopeSize is the length of all of an envelope's text. Reflection would slow down every message, so a
// test checks that no field is missing. A stored record must give back what it was charged: only a field
// that no stored record has may be added here.
func EnvelopeSize(e *hop.Envelope) int {
	size := len(e.ID) + len(e.From) + len(e.To) + len(e.Group) + len(e.Lane) + len(e.Conversation) + len(e.InReplyTo) +
		len(e.Type) + len(e.ContentType) + len(e.ContentEncoding) + len(e.TraceParent) + len(e.TraceState) +
		len(e.Derived) + len(e.Original) + len(e.Subscription)
	for _, attributes := range [...]map[string]string{e.Properties, e.CloudEvent} {
		for name, value := range attributes {
			size += len(name) + len(value)
		}
	}
	return size
}

// WholeAccount returns the account of which the record's is a part, or which it is.
func (r *Record) WholeAccount() string {
	whole, _, _ := strings.Cut(r.Account, recipientMark)
	return whole
}

// An IDCharge is what an identity, a numbered group or a queue adds to Remembered. It is kept with that, so that
// forgetting it gives back exactly as much, whatever has been configured since. Without an account there is none.
type IDCharge struct {
	Account string
	Bytes   int64
}

// ChargedTo returns the counters that hold the charge: that of its whole account, and that of
// its sender if it names one. The second may be empty.
func (c *IDCharge) ChargedTo() [2]Counter {
	whole, _, namesSender := strings.Cut(c.Account, recipientMark)
	if !namesSender {
		return [2]Counter{Remembered(whole)}
	}
	return [2]Counter{Remembered(whole), Remembered(c.Account)}
}

// About what a row takes without its names, and an event without its words.
const (
	leastIDCharge    = 64
	leastEventCharge = 16
)

// size is about what an identity takes on the disk.
func (i *Identity) size(ref Ref) int64 {
	size := leastIDCharge + len(ref.From) + len(ref.ID) + len(i.To) + len(i.Group) + len(i.Conversation) +
		len(i.Reply) + len(i.Author) + len(i.AuthorLane)
	if i.ExpiryTimer != 0 {
		size += len(ref.From) + len(ref.ID) // the timer's key spells them again
	}
	for _, events := range [...][]hop.Event{i.Events, i.Beyond} {
		for _, e := range events {
			size += leastEventCharge + len(e.Node) + len(e.Event) + len(e.Code) + len(e.Reason)
		}
	}
	return int64(size)
}

// recharge sets a charge to so many bytes.
func (t Tx) recharge(charge *IDCharge, bytes int64) {
	if charge.Account == "" || charge.Bytes == bytes {
		return
	}
	for _, counter := range charge.ChargedTo() {
		if counter != "" {
			t.Add(counter, bytes-charge.Bytes)
		}
	}
	charge.Bytes = bytes
}

// Slim drops the payload and the attributes from a record in memory. It can then be settled, but not stored again.
func (r *Record) Slim() {
	r.slimCharge = r.Charge()
	before := EnvelopeSize(&r.Envelope)
	r.Data, r.Envelope.Properties, r.Envelope.CloudEvent = nil, nil, nil
	r.slimmedText += before - EnvelopeSize(&r.Envelope)
}
