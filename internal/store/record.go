package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/relay/relay/hop"
)

// A Ref is the identity under which a message is kept.
type Ref struct {
	From string `json:"from" cbor:"1,keyasint"`
	ID   string `json:"id" cbor:"2,keyasint"`
}

// Text joins the two names, which hold no zero byte.
func (r Ref) Text() string { return r.From + "\x00" + r.ID }

// Compare orders identities as they are stored.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(strings.Compare(r.From, other.From), strings.Compare(r.ID, other.ID))
}

// ParseRef undoes Ref.Text.
func ParseRef(text string) Ref {
	from, id, _ := strings.Cut(text, "\x00")
	return Ref{from, id}
}

// A Lane is a line of messages that keep their order: a group, or one message on its own.
type Lane string

// GroupLane returns the lane of a group.
func GroupLane(from, to, group string) Lane { return Lane(from + "\x00" + to + "\x00" + group) }

// Group returns the group of the lane. For a message on its own, to is empty and group is its id.
func (l Lane) Group() (from, to, group string) {
	from, rest, _ := strings.Cut(string(l), "\x00")
	from = from[strings.LastIndexByte(from, 1)+1:] // see CopyLanes
	to, group, _ = strings.Cut(rest, "\x00")
	group, _ = cutTenure(group)
	return from, to, group
}

// A Record is a message where it lies: in a queue, parked, or waiting for a missing number.
type Record struct {
	Envelope hop.Envelope `cbor:"1,keyasint"`
	StoredAt Time         `cbor:"2,keyasint"`
	// Position orders the message within its lane, wherever it is moved.
	Position uint64 `cbor:"3,keyasint,omitempty"`
	// Data is the payload, unless File names one.
	Data []byte `cbor:"-"`
	File string `cbor:"4,keyasint,omitempty"`
	// Shared, if set, numbers the row in which Data is stored for all the copies of a message.
	Shared uint64 `cbor:"-"`
	// slimCharge is what Charge was before Slim.
	slimCharge int64
	// slimmedText is how much of the envelope's text Slim has dropped.
	slimmedText int
	// Account is charged for the message until it is settled.
	Account string `cbor:"5,keyasint,omitempty"`
	// Via is the peer that the message came from, and is owed its outcome.
	Via string `cbor:"6,keyasint,omitempty"`
	// Back is the peer that a reply goes to, whatever the routes say, because its request came from there.
	Back string `cbor:"7,keyasint,omitempty"`
	// SentTo is the peer that may hold a message which has left its place in that peer's queue. It goes nowhere else.
	SentTo string `cbor:"60,keyasint,omitempty"`
	// Sequenced says that a numbered message has had its turn.
	Sequenced bool `cbor:"8,keyasint,omitempty"`
	// Eventful says that the message's identity holds events, and that its lane may be held.
	Eventful bool `cbor:"9,keyasint,omitempty"`

	Failures     int  `cbor:"10,keyasint,omitempty"`
	FirstFailure Time `cbor:"11,keyasint,omitempty"`
	LastFailure  Time `cbor:"12,keyasint,omitempty"`
	// Uncounted are the failed attempts, besides Failures, that may not have been the message's fault.
	Uncounted int `cbor:"50,keyasint,omitempty"`
	// FirstLapse is when a lease that held it first ran out. LeaseLimit is then the size of the largest that may hold it.
	FirstLapse Time `cbor:"51,keyasint,omitempty"`
	LeaseLimit int  `cbor:"52,keyasint,omitempty"`
	// RetryAt keeps a parked message from being released earlier, and Dead until an operator says so.
	RetryAt Time `cbor:"13,keyasint,omitempty"`
	Dead    bool `cbor:"14,keyasint,omitempty"`
	// Lent marks a reply that is parked while a waiting caller is given it.
	Lent bool `cbor:"15,keyasint,omitempty"`
	// Apart marks a dead letter that never joined its group, and so does not hold it.
	Apart bool `cbor:"16,keyasint,omitempty"`
	// Alias is set on a dead letter that had no right to its own identity.
	Alias *Ref `cbor:"17,keyasint,omitempty"`
	// Source names the source that the message came from, if its rights may have to be checked again.
	Source string `cbor:"18,keyasint,omitempty"`
	// Cleared is what the door has checked for a gateway.
	Cleared *Clearance `cbor:"110,keyasint,omitempty"`
	// Copy is set on a subscription's copy, which goes where that says and not by the routes.
	Copy *Copy `cbor:"30,keyasint,omitempty"`
	// Unjudged marks a message that has not had its turn, and so is still to be shown to the subscriptions.
	Unjudged bool `cbor:"31,keyasint,omitempty"`
	// LastChance is why the message fails at RetryAt, unless the receipt of its last attempt has come by then.
	LastChance *hop.Error `cbor:"40,keyasint,omitempty"`
	// ReceiptDue is how long a parked message waits for the receipt of an attempt. Its recipient may have it.
	ReceiptDue Time `cbor:"53,keyasint,omitempty"`
	// Routed marks a message that was set aside on its way by a route. No subscription can deliver it in that route's place.
	Routed bool `cbor:"54,keyasint,omitempty"`
	// SenderRemoved marks the replay of a message whose sender was removed before the replay was made.
	SenderRemoved bool `cbor:"56,keyasint,omitempty"`
	// ForEarlierParty marks a message that came after its recipient's name had passed on, and may be meant for the earlier party.
	ForEarlierParty bool `cbor:"57,keyasint,omitempty"`
	// GatewayNotice marks another node's notice that came by AS4.
	GatewayNotice bool `cbor:"111,keyasint,omitempty"`
	// Tenure is its sender's.
	Tenure Tenure `cbor:"80,keyasint,omitempty"`
	// Use is link.Message's.
	Use string `cbor:"95,keyasint,omitempty"`
}

// A Clearance says that a message may go to a party's gateway with its reference, and with these final recipients.
type Clearance struct {
	Gateway string   `cbor:"1,keyasint"`
	Names   []string `cbor:"2,keyasint,omitempty"`
}

// Attempts is how many have been made without settling the record.
func (r *Record) Attempts() int { return r.Failures + r.Uncounted }

// Ref returns the identity under which the record is kept.
func (r *Record) Ref() Ref {
	if r.Alias != nil {
		return *r.Alias
	}
	return Ref{r.Envelope.From, r.Envelope.ID}
}

// Grouped reports whether other messages can share the record's lane.
func (r *Record) Grouped() bool { return (r.Envelope.Group != "" || r.Envelope.Lane != "") && !r.Apart }

// laneMark makes a group's name of an envelope's Lane. No real group begins with it.
const laneMark = " "

// Lane returns the record's lane. Copies have their own, so that a consumer holds up nobody else.
func (r *Record) Lane() Lane {
	if r.Copy != nil {
		return CopyLanes(r.Copy.Subscription) + r.sendersLane()
	}
	return r.sendersLane()
}

func (r *Record) sendersLane() Lane {
	switch e := &r.Envelope; {
	case !r.Grouped():
		ref := r.Ref()
		return GroupLane(ref.From, "", ref.ID)
	case e.Group == "":
		return r.Tenure.Lane(GroupLane(e.From, e.To, laneMark+e.Lane))
	default:
		return r.Tenure.Lane(GroupLane(e.From, e.To, e.Group))
	}
}

// A RawRecord is a stored record: the lane if it is a group's, the Record, and the payload.
// The lane comes first so that a queue can be scheduled without decoding it. If the payload is
// shared, then sharedMark, its number and its size come before the Record, and nothing after it.
type RawRecord []byte

// sharedMark begins no Record, packed or not.
const sharedMark = 1

func (t Tx) putRecord(k key, record *Record) {
	var lane Lane
	if record.Grouped() {
		lane = record.Lane()
	}
	if lane != "" && record.Envelope.Group == "" {
		// The envelope's Lane can be read from the head, and without it the record can be packed.
		record = new(*record)
		record.Envelope.Lane = ""
	}
	head, data := append(binary.AppendUvarint(make([]byte, 0, 320), uint64(len(lane))), lane...), record.Data
	if record.Shared != 0 {
		head, data = binary.AppendUvarint(binary.AppendUvarint(append(head, sharedMark), record.Shared), uint64(record.Envelope.Size)), nil
	}
	t.tx.Set(k, pack(t.Reader, head, record), data)
}

// A recordHead is what precedes a stored Record.
type recordHead struct {
	lane               []byte
	shared, sharedSize uint64
}

func (r Reader) split(raw RawRecord) (head recordHead, rest []byte) {
	p := packer{Reader: r, reading: true, data: raw}
	if head.lane = p.take(p.count(0)); len(p.data) > 0 && p.data[0] == sharedMark {
		p.take(1)
		head.shared, head.sharedSize = p.uvarint(0), p.uvarint(0)
	}
	return head, p.data
}

// LaneOf returns the lane of a grouped record, and nothing for another. The bytes are raw's own.
func (r Reader) LaneOf(raw RawRecord) []byte {
	head, _ := r.split(raw)
	return head.lane
}

// PartiesOf returns a record's sender and recipient, without reading its payload.
func (r Reader) PartiesOf(raw RawRecord) (from, to string) {
	_, rest := r.split(raw)
	record, _ := unpack[Record](r, rest)
	return record.Envelope.From, record.Envelope.To
}

// Weight is about how much memory a record takes once it is decoded.
func (r Reader) Weight(raw RawRecord) int {
	head, _ := r.split(raw)
	return len(raw) + int(head.sharedSize)
}

// Decode returns the record, with a copy of its payload.
func (r Reader) Decode(raw RawRecord) *Record {
	record := r.decodeInPlace(raw)
	if record.Shared == 0 {
		record.Data = bytes.Clone(record.Data)
	}
	return record
}

func (r Reader) decodeInPlace(raw RawRecord) *Record {
	head, rest := r.split(raw)
	record, data := unpack[Record](r, rest)
	if len(head.lane) > 0 && record.Envelope.Group == "" {
		_, _, group := Lane(head.lane).Group()
		record.Envelope.Lane = strings.TrimPrefix(group, laneMark)
	}
	if record.Data, record.Shared = data, head.shared; head.shared != 0 {
		record.Data = r.sharedPayload(head.shared)
	}
	return record
}

// An Area is a kind of place for a record.
type Area uint8

// The places where a record can be.
const (
	Gone    Area = iota // discarded
	Queued              // unsettled, retained or trimmed
	Parked              // Name is the lane, and Number the position
	Waiting             // Name is the lane, and Number the sequence
)

// A Place is where a record is.
type Place struct {
	_      struct{} `cbor:",toarray"`
	Area   Area
	Name   string
	Number uint64
}

// Queue returns the queue of a place, or "" if it is in none.
func (p Place) Queue() Queue {
	if p.Area != Queued {
		return ""
	}
	return Queue(p.Name)
}

func (p Place) key() key {
	switch p.Area {
	case Queued:
		return p.Queue().prefix(tableQueues).number(p.Number)
	case Parked:
		return tableParked.key().name(p.Name).number(p.Number)
	default:
		return tableWaiting.key().name(p.Name).number(p.Number)
	}
}

// Record returns the record at a place, or nil.
func (r Reader) Record(p Place) *Record {
	if p.Area == Gone {
		return nil
	}
	raw := r.raw.Get(p.key())
	if raw == nil {
		return nil
	}
	return r.decodeInPlace(raw)
}

// PutRecord stores a record at a place outside the queues.
func (t Tx) PutRecord(p Place, record *Record) { t.putRecord(p.key(), record) }

// TakeOut deletes the record at a place.
func (t Tx) TakeOut(p Place) {
	k := p.key()
	t.tx.Delete(k)
	t.tx.Shred(k, append(k, 0))
}
