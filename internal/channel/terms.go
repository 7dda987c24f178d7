package channel

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"time"

	"github.com/relay/relay/hop"
)

// Limits are what an end can work within, or what two ends have agreed on.
type Limits struct {
	// Timeout bounds a request, beyond the time that it asks to wait.
	Timeout time.Duration `cbor:"1,keyasint,omitempty"`
	// Heartbeat is the longest that a pull waits, and that an idle dialler stays silent.
	Heartbeat time.Duration `cbor:"2,keyasint,omitempty"`
	// Message is the largest payload, and Request the largest body of a request or response, in bytes.
	Message int64 `cbor:"3,keyasint,omitempty"`
	Request int64 `cbor:"4,keyasint,omitempty"`
	// Batch is the most messages in a batch, and InFlight the most unconfirmed batches in a channel.
	Batch    int `cbor:"5,keyasint,omitempty"`
	InFlight int `cbor:"6,keyasint,omitempty"`
	// Window is for how long a settled message's id is remembered.
	Window time.Duration `cbor:"7,keyasint,omitempty"`
	// Uploads is the most payloads of which a receiver holds fragments.
	Uploads int `cbor:"10,keyasint,omitempty"`
	// HoldsBack says that a sender keeps back the flows that its receiver names as full.
	HoldsBack bool `cbor:"11,keyasint,omitempty"`
	// InSequence says that the receiver cannot keep a numbered message waiting, and wants each only in its turn.
	InSequence bool `cbor:"12,keyasint,omitempty"`
}

// The bounds of Limits.
const (
	MinRequest   = 128 << 10
	MaxRequest   = 16 << 20
	MaxBatch     = 10_000
	MaxInFlight  = 16
	MinHeartbeat = 10 * time.Millisecond
	MaxWait      = 10 * time.Minute
)

// UsualInFlight is what nodes and the client offer unless they are told otherwise.
const UsualInFlight = 4

// NodeUploads is what nodes offer.
const NodeUploads = 4

// withDefaults fills in what holds without negotiation. A request stays under the 1 MiB at which proxies stop.
func (l Limits) withDefaults() Limits {
	return Limits{
		Timeout:    cmp.Or(l.Timeout, 30*time.Second),
		Heartbeat:  cmp.Or(l.Heartbeat, 10*time.Second),
		Message:    cmp.Or(l.Message, 2<<30),
		Request:    cmp.Or(l.Request, 1_000_000),
		Batch:      cmp.Or(l.Batch, 1000),
		InFlight:   cmp.Or(l.InFlight, 1),
		Window:     cmp.Or(l.Window, 7*24*time.Hour),
		Uploads:    cmp.Or(l.Uploads, 1),
		HoldsBack:  l.HoldsBack,
		InSequence: l.InSequence,
	}
}

// An Operation is the last element of a request's path.
type Operation string

// The operations of the protocol.
const (
	Negotiate Operation = "negotiate"
	Push      Operation = "push"
	Pull      Operation = "pull"
	Exchange  Operation = "exchange"
	Report    Operation = "report"
)

// Terms are an offer, or an agreement.
type Terms struct {
	Limits
	// Carry lists which of Push and Pull may carry messages; an exchange is one of each. Outcomes always pass.
	Carry []Operation `cbor:"8,keyasint,omitempty"`
	// Dials says that the server pushes what it has to the dialler's own URL, and so is not to be pulled from.
	Dials bool `cbor:"9,keyasint,omitempty"`
}

func (t Terms) carries(op Operation) bool { return slices.Contains(t.Carry, op) }

// offer returns an end's terms, given the operations that bring messages to it and take them away.
func (e *End) offer(inward, outward Operation) Terms {
	terms := Terms{Limits: e.config.Limits}
	if !e.config.SendOnly {
		terms.Carry = append(terms.Carry, inward)
	}
	if !e.config.ReceiveOnly {
		terms.Carry = append(terms.Carry, outward)
	}
	return terms
}

// agree returns what both ends can work within. It is patient for as long as either needs.
func agree(own, far Terms) (Terms, error) {
	l := far.withDefaults()
	if l.Request < MinRequest || l.Heartbeat < MinHeartbeat || min(l.Timeout, l.Window) < 0 || l.Message < 0 || min(l.Batch, l.InFlight, l.Uploads) < 0 {
		return Terms{}, invalid("limits cannot be negative, a request's below %d bytes, or the heartbeat below %s", MinRequest, MinHeartbeat)
	}
	return Terms{
		Limits: Limits{
			Timeout:    min(max(own.Timeout, l.Timeout), MaxWait),
			Heartbeat:  min(own.Heartbeat, l.Heartbeat),
			Message:    min(own.Message, l.Message),
			Request:    min(own.Request, l.Request),
			Batch:      min(own.Batch, l.Batch),
			InFlight:   min(own.InFlight, l.InFlight),
			Window:     min(own.Window, l.Window),
			Uploads:    min(own.Uploads, l.Uploads),
			HoldsBack:  own.HoldsBack && l.HoldsBack,
			InSequence: own.InSequence || l.InSequence,
		},
		Carry: slices.DeleteFunc(slices.Clone(own.Carry), func(op Operation) bool { return !far.carries(op) }),
		Dials: own.Dials || far.Dials,
	}, nil
}

// sessions makes and reads session ids. An id holds its agreement, after a stamp of the server's store
// and offer. So it outlives restarts with nothing stored, and a delayed negotiation replaces nothing.
// It needs no signature: forging one gains only what negotiating would give.
type sessions struct {
	offer Terms
	stamp []byte
}

func newSessions(store string, offer Terms) sessions {
	sum := sha256.Sum256(append(marshal(offer), store...))
	return sessions{offer, sum[:12]}
}

func (s sessions) id(agreed Terms) string {
	return base64.RawURLEncoding.EncodeToString(slices.Concat(s.stamp, marshal(agreed)))
}

// terms returns a session's agreement, or without a session the defaults within the server's own limits.
func (s sessions) terms(id string) (Terms, error) {
	if id == "" {
		return agree(s.offer, Terms{Carry: []Operation{Push, Pull}})
	}
	var agreed Terms
	raw, err := base64.RawURLEncoding.DecodeString(id)
	if raw, stamped := bytes.CutPrefix(raw, s.stamp); err != nil || !stamped || decoding.Unmarshal(raw, &agreed) != nil {
		return Terms{}, hop.Errorf(hop.SessionUnknown, "the session is not of this store and its present terms; negotiate again")
	}
	return agree(s.offer, agreed)
}
