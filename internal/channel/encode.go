package channel

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/fxamacker/cbor/v2"

	"github.com/relay/relay/hop"
)

// A body is the magic, the version and frames. A frame is its kind, its length as a varint, and its bytes.
const (
	magic   = "RHOP"
	version = 1

	headFrame      = 'H'
	outcomeFrame   = 'O'
	messageFrame   = 'M' // an envelope, followed by a payloadFrame
	payloadFrame   = 'P'
	assembledFrame = 'A' // an envelope whose payload came in fragments
	fragmentFrame  = 'F'
	endFrame       = 'E' // the CRC-32C of all before its own four bytes
)

// Bounds of frames, in bytes.
const (
	maxHead     = 4 << 10
	maxEnvelope = 32 << 10
	maxOutcome  = 64 << 10
	// framing is more than a body's magic, head and end, with the kinds and lengths of one message.
	framing = maxHead + 64
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	encoding   = must(cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode())
	// Text that is not UTF-8 fails its one message later, and so must not fail the batch here.
	decoding = must(cbor.DecOptions{
		UTF8: cbor.UTF8DecodeInvalid, IndefLength: cbor.IndefLengthForbidden, DupMapKey: cbor.DupMapKeyEnforcedAPF,
		MaxNestedLevels: 8, MaxArrayElements: 1024, MaxMapPairs: 1024,
	}.DecMode())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// marshal is for this package's own types and hop's, all of whose values can be encoded.
func marshal[T any](value T) []byte { return must(encoding.Marshal(value)) }

// Frames are the encoded content of a batch.
type Frames []byte

func (f Frames) add(kind byte, data []byte) Frames {
	return append(binary.AppendUvarint(append(f, kind), uint64(len(data))), data...)
}

// Outcome appends an outcome.
func (f Frames) Outcome(outcome *hop.Outcome) Frames { return f.add(outcomeFrame, marshal(outcome)) }

// Message appends a message with its payload.
func (f Frames) Message(envelope *hop.Envelope, payload []byte) Frames {
	return f.add(messageFrame, marshal(envelope)).add(payloadFrame, payload)
}

// Assembled appends the message whose payload earlier batches carried in fragments.
func (f Frames) Assembled(envelope *hop.Envelope) Frames {
	return f.add(assembledFrame, marshal(envelope))
}

// Fragment appends the bytes of the batch's fragment.
func (f Frames) Fragment(data []byte) Frames { return f.add(fragmentFrame, data) }

// Encode returns a whole body.
func Encode(head Head, content Frames) []byte {
	encoded := marshal(head)
	body := append(make(Frames, 0, len(encoded)+len(content)+32), magic...)
	body = append(append(body, version).add(headFrame, encoded), content...)
	body = append(body, endFrame, crc32.Size)
	return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}
