package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"time"
	"unsafe"

	"github.com/relay/relay/hop"
)

// CBOR's reflection costs too much for the values that every message has. One that has only the usual
// fields is packed instead: they lie end to end, after a byte that begins no CBOR map. Any other field
// makes it CBOR, so a new one needs only its key. The lists below are part of the format: never change one.
const packed = 0

// packedWithStamps takes the place of packed if the value's stamps follow its list.
const packedWithStamps = 2

func (p *packer) record(r *Record) {
	e := &r.Envelope
	p.texts(&e.ID, &e.From, &e.To, &e.Group, &e.Conversation, &e.Type, &e.ContentType, &e.TraceParent,
		(*string)(&e.Derived), &e.Original, &e.Subscription, &r.Account, &r.Via)
	p.digest(&e.Digest)
	number(p, &e.Size)
	number(p, &e.Sequence)
	number(p, &e.SubscriptionVersion)
	number(p, &e.Hops)
	number(p, &r.StoredAt)
	number(p, &r.Position)
	p.flag(&e.Idempotent)
	p.flag(&r.Sequenced)
	p.attributes(&e.Properties)
	p.attributes(&e.CloudEvent)
	p.tie(&r.Copy)
	r.Data, r.Shared = nil, 0 // see RawRecord
}

func (p *packer) identity(i *Identity) {
	p.texts(&i.To, &i.Group, &i.Conversation, &i.Place.Name, &i.Via, (*string)(&i.State))
	p.digest(&i.Digest)
	number(p, &i.Sequence)
	number(p, &i.Place.Area)
	number(p, &i.Place.Number)
	number(p, &i.Hops)
	p.flag(&i.Idempotent)
	p.flag(&i.Copy)
	p.trail(&i.Beyond)
	i.Age, i.Charge = Age{}, IDCharge{} // they precede and follow the identity
}

func (p *packer) idCharge(c *IDCharge) {
	p.texts(&c.Account)
	number(p, &c.Bytes)
}

func (p *packer) outcome(o *hop.Outcome) {
	p.texts(&o.From, &o.ID, (*string)(&o.State))
	p.digest(&o.Digest)
	p.trail(&o.Trail)
}

func (p *packer) event(e *hop.Event) {
	p.texts(&e.Node, &e.Event, (*string)(&e.Code), &e.Reason)
	p.time(&e.At)
}

func (p *packer) copy(c *Copy) {
	number(p, &c.Subscription)
	number(p, &c.Era)
	p.flag(&c.Timeless)
}

type packable interface {
	Record | Identity | hop.Outcome
}

// move calls a value's list directly, which lets the value and the packer stay on the stack.
func move[T packable](p *packer, value *T) {
	switch value := any(value).(type) {
	case *Record:
		p.record(value)
	case *Identity:
		p.identity(value)
	case *hop.Outcome:
		p.outcome(value)
	}
}

// moveStamps is move for the fields that only a message which may cross a hop has.
func moveStamps[T packable](p *packer, value *T) {
	switch value := any(value).(type) {
	case *Record:
		number(p, &value.Envelope.Stamp)
		number(p, &value.Envelope.Forgotten)
	case *Identity:
		number(p, &value.Stamp)
		number(p, &value.Forgotten)
	case *hop.Outcome:
		number(p, &value.Stamp)
	}
}

// pack appends a value to data.
func pack[T packable](r Reader, data []byte, value *T) []byte {
	p, left := packer{Reader: r, data: append(data, packed)}, *value
	move(&p, &left)
	unstamped := len(p.data)
	moveStamps(&p, &left)
	if !isZero(&left) {
		return append(data, encode(r, value)...)
	}
	if allZero(p.data[unstamped:]) {
		return p.data[:unstamped]
	}
	p.data[len(data)] = packedWithStamps
	return p.data
}

func allZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// isZero looks at the bytes first, since reflection over the fields costs as much as packing them.
func isZero[T packable](value *T) bool {
	memory := unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
	return allZero(memory) || reflect.ValueOf(value).Elem().IsZero()
}

// unpack returns a value, and what follows it.
func unpack[T packable](r Reader, data []byte) (value *T, rest []byte) {
	if len(data) == 0 || data[0] != packed && data[0] != packedWithStamps {
		return decode[T](r, data)
	}
	p, value := packer{Reader: r, reading: true, data: data[1:]}, new(T)
	move(&p, value)
	if data[0] == packedWithStamps {
		moveStamps(&p, value)
	}
	return value, p.data
}

// A packer moves fields out of a value, leaving them zero, or into one. So one list serves both ways.
type packer struct {
	Reader
	reading bool
	// data is what has been written, or what is left to read.
	data []byte
}

func (p *packer) check(ok bool) {
	if !ok {
		p.Abort(errors.New("a packed value is unreadable"))
	}
}

func (p *packer) take(size int) (taken []byte) {
	p.check(size <= len(p.data))
	taken, p.data = p.data[:size], p.data[size:]
	return taken
}

// uvarint writes n, or reads a number in its place, and returns what is stored.
func (p *packer) uvarint(n uint64) uint64 {
	if !p.reading {
		p.data = binary.AppendUvarint(p.data, n)
		return n
	}
	n, size := binary.Uvarint(p.data)
	p.check(size > 0)
	p.data = p.data[size:]
	return n
}

// count is uvarint for the number of things that follow, each of at least a byte.
func (p *packer) count(n int) int {
	stored := p.uvarint(uint64(n))
	p.check(!p.reading || stored <= uint64(len(p.data)))
	return int(stored)
}

// present writes or reads one truth.
func (p *packer) present(is bool) bool {
	var n uint64
	if is {
		n = 1
	}
	return p.uvarint(n) != 0
}

// leave gives a field what was read, or empties one that was written.
func leave[T any](p *packer, field *T, stored T) {
	if p.reading {
		*field = stored
	} else {
		*field = *new(T)
	}
}

func number[N ~uint8 | ~int | ~int64 | ~uint64](p *packer, n *N) {
	leave(p, n, N(p.uvarint(uint64(*n))))
}

func (p *packer) flag(set *bool) { leave(p, set, p.present(*set)) }

func (p *packer) time(t *time.Time) {
	seconds, nanoseconds := p.uvarint(uint64(t.Unix())), p.uvarint(uint64(t.Nanosecond()))
	leave(p, t, time.Unix(int64(seconds), int64(nanoseconds)).UTC())
}

func (p *packer) digest(d *hop.Digest) {
	if p.reading {
		*d = hop.Digest(p.take(len(d)))
	} else {
		p.data, *d = append(p.data, d[:]...), hop.Digest{}
	}
}

// texts stores the lengths first, so that reading takes one allocation.
func (p *packer) texts(texts ...*string) {
	lengths, total := make([]int, 0, 16), 0
	for _, text := range texts {
		length := p.count(len(*text))
		lengths, total = append(lengths, length), total+length
	}
	if !p.reading {
		for _, text := range texts {
			p.data, *text = append(p.data, *text...), ""
		}
		return
	}
	all := string(p.take(total))
	for i, text := range texts {
		*text, all = all[:lengths[i]], all[lengths[i]:]
	}
}

func (p *packer) attributes(attributes *map[string]string) {
	count := p.count(len(*attributes))
	for name, value := range *attributes {
		p.texts(&name, &value)
	}
	if *attributes = nil; p.reading && count > 0 {
		*attributes = make(map[string]string, count)
		for range count {
			var name, value string
			p.texts(&name, &value)
			(*attributes)[name] = value
		}
	}
}

// tie and trail write from copies, since the caller's value shares what they point to. They too stay
// in place if they hold more than is listed.
func (p *packer) tie(tie **Copy) {
	if !p.present(*tie != nil) {
		return
	}
	if p.reading {
		*tie = new(Copy)
		p.copy(*tie)
		return
	}
	left := **tie
	if p.copy(&left); left == (Copy{}) {
		*tie = nil
	}
}

func (p *packer) trail(trail *[]hop.Event) {
	count := p.count(len(*trail))
	if p.reading && count > 0 {
		*trail = make([]hop.Event, count)
		for i := range *trail {
			p.event(&(*trail)[i])
		}
		return
	}
	for _, left := range *trail {
		if p.event(&left); left != (hop.Event{}) {
			return
		}
	}
	*trail = nil
}
