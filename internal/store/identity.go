package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/ordering"
)

// An Identity is what a node remembers under (from, id): enough to know a repeat and to tell the
// sender what happened, long after the record is gone.
type Identity struct {
	Age `cbor:"-"`
	// Charge is stored after the identity, unless it is zero, as it is in all of the first format.
	Charge IDCharge `cbor:"-"`

	Digest   hop.Digest `cbor:"1,keyasint"`
	To       string     `cbor:"2,keyasint,omitempty"`
	Group    string     `cbor:"3,keyasint,omitempty"`
	Sequence uint64     `cbor:"4,keyasint,omitempty"`
	Place    Place      `cbor:"5,keyasint"`
	// Conversation is here only to be searched for.
	Conversation string `cbor:"20,keyasint,omitempty"`

	// Stamp and Forgotten are the envelope's.
	Stamp     uint64 `cbor:"26,keyasint,omitempty"`
	Forgotten uint64 `cbor:"27,keyasint,omitempty"`

	// State is set only where it does not follow from the place: for a failure, and a peer's outcome.
	State hop.State `cbor:"6,keyasint,omitempty"`
	// Events are this node's, other than those that follow from the place. Beyond are later nodes'.
	Events []hop.Event `cbor:"7,keyasint,omitempty"`
	Beyond []hop.Event `cbor:"8,keyasint,omitempty"`

	// Via is the peer that the message came from, and Watchers the others that have sent it since.
	Via      string   `cbor:"9,keyasint,omitempty"`
	Watchers []string `cbor:"10,keyasint,omitempty"`
	Hops     int      `cbor:"11,keyasint,omitempty"`

	Idempotent  bool   `cbor:"12,keyasint,omitempty"`
	ReplyWanted bool   `cbor:"13,keyasint,omitempty"`
	Reply       string `cbor:"14,keyasint,omitempty"`
	Overdue     bool   `cbor:"15,keyasint,omitempty"`
	// Troubled says that the identity is in the index of troubled messages.
	Troubled bool `cbor:"16,keyasint,omitempty"`
	// Lost says that damage took the record. The id is free again, so that the sender can make up for it.
	Lost bool `cbor:"30,keyasint,omitempty"`
	// Copy says that a subscription made the message, so that it is none of its sender's business.
	Copy bool `cbor:"31,keyasint,omitempty"`
	// Answer came by another way while an attempt was under way, and takes effect when that ends.
	Answer *Answer `cbor:"40,keyasint,omitempty"`
	// Author and AuthorLane are link.Submission's.
	Author     string `cbor:"70,keyasint,omitempty"`
	AuthorLane string `cbor:"71,keyasint,omitempty"`
	// SenderRemoved is the record's.
	SenderRemoved bool `cbor:"56,keyasint,omitempty"`
	// GatewayNotice is the record's.
	GatewayNotice bool `cbor:"111,keyasint,omitempty"`
	// Tenure is the record's.
	Tenure Tenure `cbor:"80,keyasint,omitempty"`
	// Use is the record's.
	Use string `cbor:"95,keyasint,omitempty"`
	// HoldsBeyond says that the message is a dead letter at a later hop, where it holds its group. See SetHoldsBeyond.
	HoldsBeyond bool `cbor:"96,keyasint,omitempty"`
	// ExpiryTimer is when the timer for the message's expiry is due, or zero.
	ExpiryTimer Time `cbor:"57,keyasint,omitempty"`
}

// An Answer is a recipient's last word on a message: a receipt, unless there is a refusal.
type Answer struct {
	Refusal *hop.Error `cbor:"1,keyasint,omitempty"`
}

// Age is stored ahead of an identity, so that a sweep need not decode the young ones.
type Age struct {
	StoredAt Time
	// Ordinal is the sender's Accepted count when the message came.
	Ordinal uint64
}

// IdentityOf returns what an envelope tells of its identity.
func IdentityOf(envelope *hop.Envelope) *Identity {
	return &Identity{
		Conversation: envelope.Conversation, Stamp: envelope.Stamp, Forgotten: envelope.Forgotten,

		Digest: envelope.Digest, To: envelope.To, Group: envelope.Group, Sequence: envelope.Sequence,
		Hops: envelope.Hops, Idempotent: envelope.Idempotent, ReplyWanted: envelope.ReplyWanted, Copy: envelope.Subscription != "",
	}
}

// Content returns what a repeat must match.
func (i *Identity) Content() ordering.Content {
	return ordering.Content{Digest: i.Digest, To: i.To, Group: i.Group, Sequence: i.Sequence}
}

func (r Ref) key(t table) key { return t.key().name(r.From).name(r.ID) }

// A RawIdentity is an identity of which only the age has been read.
type RawIdentity struct {
	Age
	rest []byte
}

func (r Reader) rawIdentity(data []byte) RawIdentity {
	storedAt, n := binary.Uvarint(data)
	ordinal, m := binary.Uvarint(data[max(n, 0):])
	if n <= 0 || m <= 0 {
		r.Abort(errors.New("a stored identity is unreadable"))
	}
	return RawIdentity{Age{Time(storedAt), ordinal}, data[n+m:]}
}

// MayHold reports whether a field of the identity may be text. It is much quicker than decoding.
func (raw RawIdentity) MayHold(text string) bool { return bytes.Contains(raw.rest, []byte(text)) }

// DecodeIdentity reads the rest of an identity.
func (r Reader) DecodeIdentity(raw RawIdentity) *Identity {
	identity, rest := unpack[Identity](r, raw.rest)
	identity.Age = raw.Age
	if len(rest) > 0 {
		p := packer{Reader: r, reading: true, data: rest}
		p.idCharge(&identity.Charge)
	}
	return identity
}

// Identity returns what is stored under ref, or nil.
func (r Reader) Identity(ref Ref) *Identity { return r.identity(r.raw.Get(ref.key(tableIdentities))) }

// ProbeIdentity is Identity for an id that is usually new.
func (t Tx) ProbeIdentity(ref Ref) *Identity { return t.identity(t.tx.Probe(ref.key(tableIdentities))) }

func (r Reader) identity(data []byte) *Identity {
	if data == nil {
		return nil
	}
	return r.DecodeIdentity(r.rawIdentity(data))
}

// PutIdentity stores an identity, and charges its account for what it now takes.
func (t Tx) PutIdentity(ref Ref, identity *Identity) {
	t.recharge(&identity.Charge, identity.size(ref))
	age := binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 160), uint64(identity.StoredAt)), identity.Ordinal)
	p := packer{Reader: t.Reader, data: pack(t.Reader, age, identity)}
	if charge := identity.Charge; charge.Bytes != 0 {
		p.idCharge(&charge)
	}
	t.tx.Set(ref.key(tableIdentities), p.data)
}

// Forget deletes an identity and what refers to it.
func (t Tx) Forget(ref Ref, identity *Identity) {
	t.tx.Delete(ref.key(tableIdentities))
	t.recharge(&identity.Charge, 0)
	t.SetHoldsBeyond(identity, false)
	if identity.ExpiryTimer != 0 {
		t.DeleteTimer(Timer{Due: identity.ExpiryTimer, Kind: ExpiryTimer, Subject: ref.Text()})
	}
	if identity.Troubled {
		t.Unlist(TroubledIndex, ref)
	}
	if len(identity.Watchers) > 0 {
		t.Add(WatchedIdentities, -1)
	}
}

// An Index lists identities in the order of (from, id).
type Index table

// The indexes.
const (
	FullIndex     = Index(tableIdentities)
	TroubledIndex = Index(tableTroubled)
	DeadIndex     = Index(tableDead)
	FailingIndex  = Index(tableFailing)
)

// List adds an identity to an index other than FullIndex.
func (t Tx) List(index Index, ref Ref) { t.tx.Set(ref.key(table(index))) }

// Unlist undoes List.
func (t Tx) Unlist(index Index, ref Ref) { t.tx.Delete(ref.key(table(index))) }

// Identities yields the identities in an index, of one sender or of all if from is "", beyond after.
// A RawIdentity is valid until the next is yielded.
func (r Reader) Identities(index Index, from string, after Ref) iter.Seq2[Ref, RawIdentity] {
	return r.IdentitiesAround(index, from, IDStart{}, after)
}

// An IDStart is how some ids begin or, if it is Whole, one id.
type IDStart struct {
	Text  string
	Whole bool
}

// IdentitiesAround is Identities that leaps over the ids that do not begin with start. It yields
// those that it lands on too, at most two a sender, so that its caller can bound the work.
func (r Reader) IdentitiesAround(index Index, from string, start IDStart, after Ref) iter.Seq2[Ref, RawIdentity] {
	return func(yield func(Ref, RawIdentity) bool) {
		prefix, passed, wanted := table(index).key(), "", key(start.Text)
		if from != "" {
			prefix, passed = prefix.name(from), after.ID
		} else if after != (Ref{}) {
			passed = after.Text()
		}
		if start.Whole {
			wanted = wanted.name("")
		}
		cursor := r.cursor(prefix, afterName(passed))
		defer cursor.Close()
		for more := cursor.Next(); more; {
			ref, data := ParseRef(trimName(cursor.Key()[1:])), cursor.Value()
			if index != FullIndex {
				data = r.raw.Get(ref.key(tableIdentities))
			}
			if data != nil && !yield(ref, r.rawIdentity(data)) {
				return
			}
			switch id := cursor.Key()[1+len(ref.From)+1:]; {
			case bytes.HasPrefix(id, wanted):
				more = cursor.Next()
			case bytes.Compare(id, wanted) < 0:
				more = cursor.Seek(append(table(index).key().name(ref.From), wanted...))
			default:
				more = cursor.Seek(table(index).key().name(ref.From).end())
			}
		}
	}
}
