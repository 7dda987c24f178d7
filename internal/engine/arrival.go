package engine

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/google/uuid"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// maxHops ends a routing loop that the duplicate check has not seen.
const maxHops = 16

// fromNode is the way in of what the engine makes itself. It needs no rights and no room.
const fromNode = link.FromPeer + 1

// An origin is where a request came from.
type origin struct {
	way  link.Way
	name string
}

// An arrival is a message with all that can be decided about it without the journal.
type arrival struct {
	origin
	record store.Record
	terms  *clause
	allowance
	// fault is why it cannot even be looked up, and forbidden why its origin may not send it.
	fault, forbidden error
	// faultID is link.Submission's.
	faultID string
	// refusal is why it was kept as failed.
	refusal error
	// fresh says that this node made the id up, so that no look-up can find it.
	fresh bool
	// onlyInvited says that a reply has no right but the one that its request gave.
	onlyInvited bool
	// placeID is link.Submission's PlaceID.
	placeID bool
	// copyID is link.Submission's, and judged is set if the recipient has subscriptions.
	copyID string
	judged *judgement
	// author and authorLane are link.Submission's.
	author, authorLane string
	// writtenAt is when a peer's first hop stored the message, or a source's record was written. It is zero if that is not known.
	// For the replay of a range, it is when this node stored the original.
	writtenAt store.Time
	// holder is link.Submission's.
	holder link.Holder
}

func (r *rules) prepare(from origin, s *link.Submission) (a arrival, err error) {
	a = arrival{origin: from, record: store.Record{Envelope: s.Envelope}, copyID: s.CopyID, placeID: s.PlaceID}
	a.author, a.authorLane = s.Author, s.AuthorLane
	a.writtenAt, a.holder = store.At(s.WrittenAt), s.Holder
	if err := attach(&a.record, s.Payload); err != nil {
		return a, err
	}
	envelope := &a.record.Envelope
	envelope.Subscription, envelope.SubscriptionVersion = "", 0
	a.terms = r.terms(envelope.From, envelope.To)
	if from.way == link.FromPeer {
		if a.record.Via = from.name; s.Node != "" {
			a.record.Via = Behind(from.name, s.Node)
		}
		envelope.Hops++
		a.writtenAt = store.Time(envelope.Stamp)
	} else {
		a.fault = a.completeAtFirstHop(s.AskedIdempotent)
	}
	switch digest := s.Payload.Digest(); {
	case s.Fault != nil:
		a.fault, a.faultID = s.Fault, s.FaultID
	case s.Digest != hop.Digest{} && s.Digest != digest:
		a.fault = hop.Errorf(hop.DigestMismatch, "the payload has the digest %s, not %s", digest, s.Digest)
	}
	if s.Digest == (hop.Digest{}) {
		envelope.Digest = s.Payload.Digest()
	}
	r.examine(&a)
	return a, nil
}

func (a *arrival) completeAtFirstHop(askedIdempotent *bool) (err error) {
	envelope := &a.record.Envelope
	envelope.Derived, envelope.Original, envelope.Resent = "", "", false
	envelope.Passed, envelope.PassedAt = 0, 0
	if envelope.Group == "" {
		envelope.Group = a.terms.Group
	}
	if envelope.Group != "" || a.way != link.FromSource {
		envelope.Lane = ""
	}
	if envelope.ID == "" && envelope.Sequence != 0 {
		envelope.ID = ordering.SequenceID(envelope.To, envelope.Group, envelope.Sequence)
	} else if envelope.ID == "" {
		// Ids that rise with time keep the index cheap.
		envelope.ID, a.fresh = uuid.Must(uuid.NewV7()).String(), true
	}
	if askedIdempotent == nil && envelope.Idempotent {
		askedIdempotent = new(true)
	}
	envelope.Idempotent, err = a.terms.Idempotent.Resolve(askedIdempotent)
	return err
}

// examine applies the rules that need no journal.
func (r *rules) examine(a *arrival) {
	envelope := &a.record.Envelope
	a.record.Tenure = r.tenures[envelope.From]
	if a.fault == nil {
		a.fault = r.validate(a.way, envelope)
	}
	if a.fault == nil && a.way == link.FromParty {
		a.fault = r.checkSettledIn(envelope.From)
	}
	a.forbidden = r.authorise(a.origin, envelope)
	a.record.Cleared = r.clearance(envelope)
	if a.way == link.FromSource && mayNameOthers(envelope) {
		a.record.Source = a.name
	}
	r.allow(a)
}

func (r *rules) validate(way link.Way, envelope *hop.Envelope) error {
	switch {
	case envelope.ID == "":
		return hop.Errorf(hop.InvalidEnvelope, "a message from a peer needs an id")
	case envelope.Hops > maxHops:
		return hop.Errorf(hop.RoutingLoop, "the message has crossed more than %d hops", maxHops)
	case envelope.Size > r.MaxPayload:
		return r.errTooLarge()
	case way != link.FromPeer && strings.HasPrefix(envelope.From, reservedPrefix):
		return hop.Errorf(hop.Forbidden, "names that begin with %q are the nodes' own", reservedPrefix)
	}
	return envelope.Validate()
}

func (r *rules) errTooLarge() *hop.Error {
	return hop.Errorf(hop.TooLarge, "the payload is larger than this node's limit of %d bytes", r.MaxPayload)
}

// derivedID makes an id that depends on nothing but its arguments.
func derivedID(kind string, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return kind + "-" + lowerBase32.EncodeToString(sum[:20])
}

var lowerBase32 = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567")

// kinOf begins the ids of all that is derived from one message, so that its copies are neighbours in
// the index of ids, and cost little more to insert than one.
func kinOf(envelope *hop.Envelope) string {
	sum := sha256.Sum256([]byte(envelope.ID))
	return lowerBase32.EncodeToString(sum[:5])
}

// derive returns a new, unnumbered message with the payload of original. Under the old id the next hop would drop it.
func derive(original *store.Record, why hop.Derivation, occasion string) store.Record {
	envelope := original.Envelope
	envelope.Derived, envelope.Original = why, envelope.ID
	envelope.ID = derivedID(string(why)+"-"+kinOf(&envelope), envelope.From, envelope.ID, occasion)
	envelope.Sequence, envelope.Last, envelope.ReplyWanted, envelope.Hops, envelope.Resent = 0, false, false, 0, false
	envelope.Passed, envelope.PassedAt = 0, 0
	return store.Record{
		Envelope: envelope, Data: original.Data, File: original.File, Account: original.Account, Back: original.Back, Tenure: original.Tenure,
		Source: original.Source, Cleared: original.Cleared,
	}
}
