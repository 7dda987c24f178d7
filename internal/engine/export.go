package engine

import (
	"github.com/relay/relay/internal/store"
)

// A Shipment is one part of all that a home keeps of a recipient. Its CBOR crosses between members.
type Shipment struct {
	Subscriptions []*store.Subscription `cbor:"1,keyasint,omitempty"`
	Groups        []shippedGroup        `cbor:"2,keyasint,omitempty"`
	Messages      []shippedMessage      `cbor:"3,keyasint,omitempty"`
	IDs           []shippedID           `cbor:"4,keyasint,omitempty"`
	Next          Bookmark              `cbor:"5,keyasint"`
}

// A shippedGroup lacks what waits in it, which arrives again at the new home.
type shippedGroup struct {
	Lane   store.Lane `cbor:"1,keyasint"`
	Passed uint64     `cbor:"2,keyasint,omitempty"`
	Ended  bool       `cbor:"3,keyasint,omitempty"`
	Active store.Time `cbor:"4,keyasint,omitempty"`
}

// A shippedMessage is unsettled. If its record names a file, the payload is fetched apart.
type shippedMessage struct {
	Record   *store.Record   `cbor:"1,keyasint"`
	Data     []byte          `cbor:"2,keyasint,omitempty"`
	Identity *store.Identity `cbor:"3,keyasint"`
}

// A shippedID is that of a settled message. Its identity holds the state and the trail outright.
type shippedID struct {
	Ref      Ref             `cbor:"1,keyasint"`
	StoredAt store.Time      `cbor:"2,keyasint"`
	Identity *store.Identity `cbor:"3,keyasint"`
}

// The parts go in this order. Copies lie before their originals among the parked, so one that is
// made at the new home joins its group behind them.
type part uint8

const (
	subscriptionsPart part = iota
	groupsPart
	parkedPart
	waitingPart
	idsPart
	noPart
)

// A Bookmark is where an export goes on. The zero value is its beginning.
type Bookmark struct {
	Store string `cbor:"1,keyasint,omitempty"`
	Part  part   `cbor:"2,keyasint,omitempty"`
	// After is the last lane or id that was looked at, and Number the last place in that lane.
	After  string `cbor:"3,keyasint,omitempty"`
	Number uint64 `cbor:"4,keyasint,omitempty"`
}

// Done reports whether there is nothing more to export.
func (b Bookmark) Done() bool { return b.Part >= noPart }

// maxPackWork bounds the keys that one shipment looks at.
const maxPackWork = 5000

// Export returns the next shipment of a recipient that Evacuate has brought to rest. A bookmark of
// another store starts over.
func (e *Engine) Export(recipient string, at Bookmark) (s *Shipment, err error) {
	if at.Store != e.StoreID() {
		at = Bookmark{}
	}
	err = e.view(func(r store.Reader) { s = e.pack(r, recipient, at) })
	return s, err
}

// A packer fills one shipment.
type packer struct {
	Shipment
	engine    *Engine
	reader    store.Reader
	recipient string
	step      budget
	work      int
}

func (e *Engine) pack(r store.Reader, recipient string, at Bookmark) *Shipment {
	p := &packer{Shipment: Shipment{Next: at}, engine: e, reader: r, recipient: recipient}
	var ended bool
	switch at.Part {
	case subscriptionsPart:
		ended = p.subscriptions()
	case groupsPart:
		ended = p.groups()
	case parkedPart:
		ended = p.messages(store.Parked)
	case waitingPart:
		ended = p.messages(store.Waiting)
	case idsPart:
		ended = p.ids()
	}
	if ended {
		p.Next = Bookmark{Part: at.Part + 1}
	}
	p.Next.Store = e.StoreID()
	return &p.Shipment
}

// hasRoom reports whether another key may be looked at, and taken if it is wanted.
func (p *packer) hasRoom(wanted bool, size int) bool {
	p.work++
	return p.work <= maxPackWork && (!wanted || p.step.spend(size))
}

func (p *packer) subscriptions() (ended bool) {
	for _, s := range p.engine.rules().subscribersOf(p.recipient) {
		if !s.Discarding {
			p.Subscriptions = append(p.Subscriptions, s.Subscription)
		}
	}
	return true
}

func (p *packer) groups() (ended bool) {
	for lane, g := range p.reader.Groups(store.Lane(p.Next.After)) {
		wanted := groupOf(lane).To == p.recipient
		if !p.hasRoom(wanted, 0) {
			return false
		}
		if p.Next.After = string(lane); wanted && g.Waiting > 0 {
			p.Groups = append(p.Groups, shippedGroup{Lane: lane, Passed: g.Passed, Active: store.At(p.engine.now())})
		} else if wanted {
			p.Groups = append(p.Groups, shippedGroup{lane, g.Passed, g.Ended, store.At(g.Active)})
		}
	}
	return true
}

func (p *packer) messages(area store.Area) (ended bool) {
	var after *store.Place
	if p.Next.After != "" {
		after = new(store.Lane(p.Next.After).Place(area, p.Next.Number))
	}
	rules := p.engine.rules()
	for place, record := range p.reader.AllRecords(area, after) {
		wanted := rules.ownerOf(record) == p.recipient && !rules.isDiscarded(record)
		if !p.hasRoom(wanted, len(record.Data)) {
			return false
		}
		if p.Next.After, p.Next.Number = place.Name, place.Number; !wanted {
			continue
		}
		// Without its payload it fails at the new home, as it would have here.
		if p.engine.isSpoilt(record.File) {
			record.File = ""
		}
		p.Messages = append(p.Messages, shippedMessage{record, record.Data, p.reader.Identity(record.Ref())})
		// One that takes long to fetch should not have to be fetched again with others.
		if record.File != "" {
			return false
		}
	}
	return true
}

func (p *packer) ids() (ended bool) {
	r := p.reader
	for ref, raw := range r.Identities(store.FullIndex, "", store.ParseRef(p.Next.After)) {
		wanted := raw.MayHold(p.recipient)
		if !p.hasRoom(wanted, 0) {
			return false
		}
		if p.Next.After = ref.Text(); !wanted {
			continue
		}
		if identity := r.DecodeIdentity(raw); identity.To == p.recipient && isSettled(r, identity) {
			status := p.engine.status(r, ref, identity)
			identity.Place, identity.State, identity.Events, identity.Beyond = store.Place{}, status.State, status.Trail[1:], nil
			p.IDs = append(p.IDs, shippedID{ref, identity.StoredAt, identity})
		}
	}
	return true
}
