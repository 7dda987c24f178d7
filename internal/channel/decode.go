package channel

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// The least that an outcome and each event of its trail take. Smaller ones would let a body grow
// a hundredfold in memory.
const (
	minOutcome = len(hop.Digest{})
	minEvent   = 8
)

// Decode reads a body to its end, frame by frame. It returns nothing of one that is cut off,
// damaged or over the limits, and allocates little more than the limits allow.
func Decode(r io.Reader, limits Limits) (*Body, error) {
	d := newDecoder(r, limits)
	if err := d.begin(); err != nil {
		return nil, err
	}
	return d.rest()
}

func newDecoder(r io.Reader, limits Limits) *decoder {
	return &decoder{source: bufio.NewReaderSize(r, smallBody), limits: limits.withDefaults()}
}

// rest reads all that follows the head.
func (d *decoder) rest() (*Body, error) {
	for {
		kind, data, err := d.frame()
		if err == nil && kind == endFrame {
			if err = d.end(data); err == nil {
				return &d.body, nil
			}
		} else if err == nil {
			err = d.take(kind, data)
		}
		if err != nil {
			return nil, err
		}
	}
}

type decoder struct {
	source *bufio.Reader
	limits Limits
	body   Body

	read int64
	// sum covers all that has been read, and sumBefore all but the last read.
	sum, sumBefore uint32
	one            [1]byte
	assembled      bool
}

func (d *decoder) fill(p []byte) error {
	if d.read += int64(len(p)); d.read > d.limits.Request {
		return errTooLarge(d.limits)
	}
	if _, err := io.ReadFull(d.source, p); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return invalid("the body was cut off before its end")
	} else if err != nil {
		return err
	}
	d.sumBefore, d.sum = d.sum, crc32.Update(d.sum, castagnoli, p)
	return nil
}

func errTooLarge(limits Limits) error {
	return hop.Errorf(hop.TooLarge, "a body may have at most %d bytes", limits.Request)
}

// ReadByte implements io.ByteReader.
func (d *decoder) ReadByte() (byte, error) {
	err := d.fill(d.one[:])
	return d.one[0], err
}

func (d *decoder) begin() error {
	var start [len(magic) + 1]byte
	if err := d.fill(start[:]); err != nil {
		return err
	}
	if string(start[:len(magic)]) != magic {
		return invalid("the body is not of the hop protocol")
	}
	if got := start[len(magic)]; got != version {
		return hop.Errorf(hop.UnknownVersion, "the body is in version %d of the wire format; this end reads version %d", got, version)
	}
	data, err := d.expect(headFrame)
	if err != nil {
		return err
	}
	return unmarshal("head", data, &d.body.Head)
}

// frameLimit returns the most bytes that a frame may have, or 0 for an unknown kind.
func frameLimit(kind byte) uint64 {
	switch kind {
	case headFrame:
		return maxHead
	case messageFrame, assembledFrame:
		return maxEnvelope
	case outcomeFrame:
		return maxOutcome
	case payloadFrame, fragmentFrame:
		return link.MaxInline
	case endFrame:
		return crc32.Size
	}
	return 0
}

func (d *decoder) frame() (kind byte, data []byte, err error) {
	if kind, err = d.ReadByte(); err != nil {
		return 0, nil, err
	}
	limit := frameLimit(kind)
	if limit == 0 {
		return 0, nil, invalid("the body has a frame of the unknown kind %q", kind)
	}
	length, err := binary.ReadUvarint(d)
	switch {
	case hop.CodeOf(err) != "":
		return 0, nil, err
	case err != nil:
		return 0, nil, invalid("the length of a frame cannot be read: %v", err)
	case length > limit:
		return 0, nil, hop.Errorf(hop.TooLarge, "a frame of kind %q has %d bytes; the limit is %d", kind, length, limit)
	}
	data = make([]byte, length)
	return kind, data, d.fill(data)
}

func (d *decoder) expect(want byte) ([]byte, error) {
	kind, data, err := d.frame()
	if err == nil && kind != want {
		err = invalid("the body has a frame of kind %q where %q belongs", kind, want)
	}
	return data, err
}

func (d *decoder) take(kind byte, data []byte) error {
	switch batch := d.body.Batch; {
	case batch == nil || batch.opens():
		return invalid("the body has content, but no batch that can carry any")
	case kind == outcomeFrame:
		return d.takeOutcome(data)
	case kind == fragmentFrame && batch.Fragment != nil && d.body.Data == nil:
		d.body.Data = data
		return nil
	case batch.Fragment == nil && (kind == messageFrame || kind == assembledFrame && !d.assembled):
		return d.takeMessage(kind, data)
	}
	return invalid("the body has a frame of kind %q out of its place", kind)
}

func (d *decoder) takeOutcome(data []byte) error {
	var outcome hop.Outcome
	if err := unmarshal("outcome", data, &outcome); err != nil {
		return err
	}
	if len(data) < minOutcome+minEvent*len(outcome.Trail) {
		return invalid("an outcome lacks its digest, or its events their fields")
	}
	d.body.Outcomes = append(d.body.Outcomes, outcome)
	return nil
}

func (d *decoder) takeMessage(kind byte, data []byte) error {
	if len(d.body.Messages) == d.limits.Batch {
		return hop.Errorf(hop.TooLarge, "a batch may have at most %d messages", d.limits.Batch)
	}
	d.body.Messages = append(d.body.Messages, Message{})
	m := &d.body.Messages[len(d.body.Messages)-1]
	if err := unmarshal("envelope", data, &m.Envelope); err != nil {
		return err
	}
	if kind == assembledFrame {
		d.assembled = true
	} else {
		payload, err := d.expect(payloadFrame)
		if err != nil {
			return err
		}
		m.Payload = link.Bytes(payload)
	}
	return nil
}

func (d *decoder) end(sum []byte) error {
	if len(sum) != crc32.Size || binary.BigEndian.Uint32(sum) != d.sumBefore {
		return invalid("the body does not match its checksum")
	}
	if _, err := d.source.ReadByte(); err == nil {
		return invalid("the body goes on after its end")
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	switch batch := d.body.Batch; {
	case batch == nil:
	case batch.ID == ID{} || batch.ID == batch.Follows || batch.opens() != (batch.Channel == batch.ID):
		return invalid("a batch needs a new id, which is its channel's if and only if its number is 0")
	case batch.Fragment != nil && (len(d.body.Data) == 0 || batch.Fragment.Offset < 0):
		return invalid("a fragment needs bytes, and an offset that is not negative")
	}
	return nil
}

func unmarshal[T any](what string, data []byte, into *T) error {
	if err := decoding.Unmarshal(data, into); err != nil {
		return invalid("the %s cannot be read: %.200s", what, err.Error())
	}
	return nil
}
