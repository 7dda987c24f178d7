package channel

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/relay/relay/hop"
)

var (
	someEnvelope = hop.Envelope{ID: "1", From: "acme", To: "erp", Size: 2, Digest: sha256.Sum256([]byte("hi"))}
	someOutcome  = hop.Outcome{From: "erp", ID: "2", State: hop.Failed, Trail: []hop.Event{
		{Node: "edge", Event: "failed", At: time.Date(2030, 1, 31, 12, 0, 0, 5, time.UTC), Code: hop.Refused, Reason: "no such order"},
	}}
	someBatch = Batch{ID: ID{3}, Follows: ID{2}, Channel: ID{1}, Number: 2, Position: Position{Messages: 7, Outcomes: 4}}
)

func headWith(b Batch) Head { return Head{Node: "hub", Store: "s", Batch: &b} }

func fragmentAt(offset int64) Head {
	b := someBatch
	b.Fragment = &Fragment{someEnvelope.Digest, offset}
	return headWith(b)
}

// goodBodies has one of each shape.
func goodBodies() [][]byte {
	full := someEnvelope
	full.Group, full.Sequence, full.Expires, full.Properties = "g", 9, someOutcome.Trail[0].At, map[string]string{"plant": "Köln"}
	return [][]byte{
		Encode(Head{Node: "hub", Store: "s", Terms: &Terms{Limits{}.withDefaults(), []Operation{Push, Pull}, true}, Session: "id"}, nil),
		Encode(Head{Node: "hub", Store: "s", Mark: &Mark{ID{3}, ID{1}, 2, Position{Messages: 7, Outcomes: 4}, ID{1}, Fragment{Offset: 5}, []Fragment{{Offset: 6}}},
			Turn: ID{9}, Wait: time.Second, Storing: ID{4}, NoRoom: hop.Errorf(hop.DiskFull, "full")}, nil),
		Encode(headWith(Batch{ID: ID{1}, Channel: ID{1}, Resend: true}), nil),
		Encode(headWith(someBatch), Frames{}.Outcome(&someOutcome).Assembled(&someEnvelope).Message(&full, []byte("hi")).Message(&hop.Envelope{}, nil)),
		Encode(fragmentAt(5), Frames{}.Outcome(&someOutcome).Fragment([]byte("part"))),
	}
}

// badBodies are whole and have the right checksum. Each key is a part of the error.
func badBodies() map[string][]byte {
	message, batch := Frames{}.Message(&someEnvelope, []byte("hi")), headWith(someBatch)
	return map[string][]byte{
		"unknown kind":               Encode(batch, Frames{}.add('X', nil)),
		"'H' out of its place":       Encode(batch, Frames{}.add(headFrame, nil)),
		"'P' out of its place":       Encode(batch, Frames{}.add(payloadFrame, nil)),
		"'F' out of its place":       Encode(batch, Frames{}.Fragment([]byte("x"))),
		"'M' out of its place":       Encode(fragmentAt(0), message),
		"'A' out of its place":       Encode(batch, Frames{}.Assembled(&someEnvelope).Assembled(&someEnvelope)),
		"where 'P' belongs":          Encode(batch, Frames{}.add(messageFrame, marshal(someEnvelope))),
		"no batch that can carry":    Encode(Head{}, message),
		"needs a new id":             Encode(headWith(Batch{ID: ID{1}, Channel: ID{2}}), nil),
		"fragment needs bytes":       Encode(fragmentAt(-1), Frames{}.Fragment([]byte("x"))),
		"envelope cannot be read":    Encode(batch, Frames{}.add(messageFrame, []byte{0xa2, 1, 0x60, 1, 0x60})),
		"lacks its digest":           Encode(batch, Frames{}.add(outcomeFrame, []byte{0xa0})),
		"the limit is 1048576":       Encode(batch, binary.AppendUvarint(Frames{payloadFrame}, 1<<40)),
		"length of a frame":          Encode(batch, append(Frames{payloadFrame}, bytes.Repeat([]byte{0xff}, 10)...)),
		"at most 3 messages":         Encode(batch, bytes.Repeat(message, 4)),
		"at most 2000 bytes":         Encode(batch, Frames{}.Message(&someEnvelope, make([]byte, 2000))),
		"goes on after its end":      append(Encode(batch, nil), 0),
		"where 'H' belongs":          seal(append([]byte(magic+"\x01"), message...)),
		"this end reads version 1":   seal([]byte(magic + "\x02")),
		"is not of the hop protocol": seal([]byte("<html>")),
	}
}

var tight = Limits{Request: 2000, Batch: 3}

func seal(body []byte) []byte {
	body = append(bytes.Clone(body), endFrame, crc32.Size)
	return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}

func reencode(b *Body) []byte {
	var frames Frames
	for i := range b.Outcomes {
		frames = frames.Outcome(&b.Outcomes[i])
	}
	for _, m := range b.Messages {
		if m.Payload == nil {
			frames = frames.Assembled(&m.Envelope)
		} else {
			payload, _ := m.Payload.Bytes()
			frames = frames.Message(&m.Envelope, payload)
		}
	}
	if b.Data != nil {
		frames = frames.Fragment(b.Data)
	}
	return Encode(b.Head, frames)
}

func TestBodiesSurviveDecodingByteForByte(t *testing.T) {
	for i, raw := range goodBodies() {
		if body, err := Decode(iotest.OneByteReader(bytes.NewReader(raw)), tight); err != nil || !bytes.Equal(reencode(body), raw) {
			t.Errorf("body %d: got %+v, %v", i, body, err)
		}
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	for i, raw := range goodBodies() {
		for at := range raw {
			if body, err := Decode(bytes.NewReader(raw[:at]), tight); body != nil || !strings.Contains(err.Error(), "cut off") {
				t.Fatalf("body %d, cut at %d: %v", i, at, err)
			}
			for bit := range 8 {
				flipped := bytes.Clone(raw)
				flipped[at] ^= 1 << bit
				if body, err := Decode(bytes.NewReader(flipped), tight); body != nil || hop.CodeOf(err) == "" {
					t.Fatalf("body %d, with bit %d of byte %d flipped: %v", i, bit, at, err)
				}
			}
		}
	}
}

func TestMalformedBodyIsRefusedWithItsCause(t *testing.T) {
	for want, raw := range badBodies() {
		if _, err := Decode(bytes.NewReader(raw), tight); hop.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestKeysOfALaterReleaseArePassedOver(t *testing.T) {
	raw := seal(Frames(magic+"\x01").add(headFrame, marshal(map[int]string{1: "hub", 99: "new"})))
	if body, err := Decode(bytes.NewReader(raw), tight); err != nil || !reflect.DeepEqual(body.Head, Head{Node: "hub"}) {
		t.Errorf("got %+v, %v", body, err)
	}
}

// FuzzDecode also tries each input with its checksum put right, or nearly all would end there.
func FuzzDecode(f *testing.F) {
	for _, raw := range goodBodies() {
		f.Add(raw)
	}
	for _, raw := range badBodies() {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, raw := range [][]byte{input, seal(input[:max(len(input)-2-crc32.Size, 0)])} {
			body, err := Decode(bytes.NewReader(raw), tight)
			if err != nil {
				if body != nil || hop.CodeOf(err) == "" {
					t.Fatalf("a refusal with the body %+v and the error %v", body, err)
				}
				continue
			}
			if len(raw) > int(tight.Request) || len(body.Messages) > tight.Batch {
				t.Fatalf("%d bytes with %d messages were let through", len(raw), len(body.Messages))
			}
			// What a node has taken, it must be able to pass on.
			again, err := Decode(bytes.NewReader(reencode(body)), Limits{})
			if err != nil || len(again.Messages) != len(body.Messages) || len(again.Outcomes) != len(body.Outcomes) || !bytes.Equal(again.Data, body.Data) {
				t.Fatalf("%+v came back as %+v, %v", body, again, err)
			}
		}
	})
}
