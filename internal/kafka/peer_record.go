package kafka

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A record between peers has three headers: its format's version in decimal, and its head and serial in CBOR.
// The CBOR keys below are part of the format: never reuse or renumber one.
const (
	headerPeerVersion = "relay-hop"
	headerPeerHead    = "relay-hop-head"
	headerPeerSerial  = "relay-hop-serial"
	peerVersion       = "1"

	// newsPartition takes greetings and outcomes. Sharing one keeps a node's last outcomes ahead of
	// its successor's greeting, which would otherwise have delivered messages sent again.
	newsPartition = 0

	// peerRecordOverhead is more than a record takes beside its value, with the largest envelope.
	peerRecordOverhead = 40 << 10
	// minPeerRecordBytes leaves room for the smallest portion of outcomes that their queue gives out.
	minPeerRecordBytes = 128 << 10
)

// A peerHead says what a record's value is:
//
//	Greeting             nothing
//	Outcomes             outcomes, as an array in CBOR
//	Envelope             that message's payload
//	Fragment             bytes of a payload
//	Envelope, Fragment   nothing; the payload is the fragments before it in the partition
type peerHead struct {
	// Node is the writer's name.
	Node string `cbor:"1,keyasint"`
	// For is the reader's epoch for which a message or fragment is meant, or the id of their cluster.
	For      string        `cbor:"2,keyasint,omitempty"`
	Greeting *greeting     `cbor:"3,keyasint,omitempty"`
	Outcomes bool          `cbor:"4,keyasint,omitempty"`
	Envelope *hop.Envelope `cbor:"5,keyasint,omitempty"`
	Fragment *fragment     `cbor:"6,keyasint,omitempty"`
	// To is the recipient of a fragment's message, by which the homes of a cluster share a topic.
	To string `cbor:"7,keyasint,omitempty"`
	// Abandoned, with no outcomes, names an upload whose fragments before it in the partition are to be dropped.
	Abandoned string `cbor:"8,keyasint,omitempty"`
}

// A greeting says how its writer reads. Its JSON is a stored format.
type greeting struct {
	Epoch      string `cbor:"1,keyasint" json:"epoch"`
	MaxPayload int64  `cbor:"2,keyasint" json:"max_payload"`
	// Full lists the flows that the writer has no room for, and HoldsBack says that it heeds the reader's list.
	Full      []link.Flow `cbor:"3,keyasint,omitempty" json:"full,omitempty"`
	HoldsBack bool        `cbor:"4,keyasint,omitempty" json:"holds_back,omitempty"`
	// Room is how many bytes the writer would take after Read, the last serial that it has read in each partition.
	// Those are of the epoch ReadOf.
	Room   int64    `cbor:"5,keyasint,omitempty" json:"room,omitempty"`
	Read   []uint64 `cbor:"6,keyasint,omitempty" json:"read,omitempty"`
	ReadOf string   `cbor:"7,keyasint,omitempty" json:"read_of,omitempty"`
	// NeedsReport asks for a greeting whenever the reader has read more.
	NeedsReport bool `cbor:"8,keyasint,omitempty" json:"needs_report,omitempty"`
	// These are the writer's link.Space after Read. An older node leaves them zero.
	Numbered int64        `cbor:"9,keyasint,omitempty" json:"numbered,omitempty"`
	Payloads int64        `cbor:"10,keyasint,omitempty" json:"payloads,omitempty"`
	Gaps     []link.Group `cbor:"11,keyasint,omitempty" json:"gaps,omitempty"`
}

func (g greeting) equals(other greeting) bool {
	return reflect.DeepEqual(g, other)
}

// A fragment is a place in one attempt to send a payload. Upload is random, so writers cannot collide.
type fragment struct {
	Upload string `cbor:"1,keyasint" json:"upload"`
	Offset int64  `cbor:"2,keyasint,omitempty" json:"offset"`
}

// Fixed options cannot fail. Text that is not UTF-8 is left for the engine, which fails its one message.
var (
	peerEncoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	peerDecoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxNestedLevels: 8, MaxMapPairs: 1024}.DecMode()

	peerVersionBytes = []byte(peerVersion)
)

// record returns a record that has no topic or partition yet.
func (h *peerHead) record(key string, value []byte) *kgo.Record {
	head, _ := peerEncoding.Marshal(h) // Every value of these types can be encoded.
	r := &kgo.Record{Value: value, Headers: []kgo.RecordHeader{{Key: headerPeerVersion, Value: peerVersionBytes}, {Key: headerPeerHead, Value: head}}}
	if key != "" {
		r.Key = []byte(key)
	}
	return r
}

// A laterFormat is the version of a record that only a later release can read.
type laterFormat uint64

func (v laterFormat) Error() string {
	return fmt.Sprintf("has format version %d, and this node reads version %s", uint64(v), peerVersion)
}

// errLater keeps a reader at a record of a later format. Passing it would lose a message, or let its
// group's later ones overtake it.
func errLater(r *kgo.Record, err error) error {
	return hop.Errorf(hop.Unavailable, "%s %v: upgrade this node, and it reads on", describeRecord(r), err)
}

// unreadable makes a dead letter of a record that is no relay's.
func unreadable(origin identity, r *kgo.Record, err error) link.Submission {
	return link.Submission{
		Envelope: hop.Envelope{ID: offsetID(origin, r)}, Payload: link.Bytes(r.Value),
		Fault: hop.Errorf(hop.InvalidEnvelope, "%s %v", describeRecord(r), err),
	}
}

// readPeerRecord's errors are words that follow "the record".
func readPeerRecord(r *kgo.Record) (head peerHead, outcomes []hop.Outcome, err error) {
	if version := string(header(r, headerPeerVersion)); version != peerVersion {
		if number, err := strconv.ParseUint(version, 10, 16); err == nil && number > 1 {
			return head, nil, laterFormat(number)
		}
		return head, nil, errors.New("was not written by a relay for its peer")
	}
	err = peerDecoding.Unmarshal(header(r, headerPeerHead), &head)
	if err == nil && head.Outcomes {
		err = peerDecoding.Unmarshal(r.Value, &outcomes)
	}
	if err != nil {
		return head, nil, fmt.Errorf("is malformed: %w", err)
	}
	carries := head.Envelope != nil || head.Fragment != nil
	if carries == (head.Greeting != nil || head.Outcomes) || carries && head.For == "" || head.Greeting != nil && head.Greeting.Epoch == "" {
		return head, nil, errors.New("is malformed: its head does not say what it holds, or for whom")
	}
	return head, outcomes, nil
}
