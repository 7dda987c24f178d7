package engine

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// An open node takes any name, so it counts only its first maxStrangers senders one by one.
const maxStrangers = 100

// others stands for all senders that have no counts of their own.
var others = origin{link.FromParty, reservedPrefix + "others"}

// A WayIn is an operator's view of a party, peer or source, since the node started.
type WayIn struct {
	// Name is the kind, a slash, and the name of the party, peer or source.
	Name   string      `json:"name"`
	Kind   string      `json:"kind"`
	Counts WayInCounts `json:"counts"`
	// LastAccepted is when the latest new message was stored.
	LastAccepted time.Time `json:"last_accepted,omitzero"`
	// LastError is why the latest refusal came about, at LastRefused.
	LastError   string    `json:"last_error,omitempty"`
	LastRefused time.Time `json:"last_refused,omitzero"`
}

// WayInCounts hold only what is synced.
type WayInCounts struct {
	// Accepted counts new messages, and Bytes their payloads.
	Accepted   uint64 `json:"accepted"`
	Bytes      uint64 `json:"bytes"`
	Duplicates uint64 `json:"duplicates"`
	// Refused counts requests that were turned down whole, and messages that were kept as failed at the door.
	Refused uint64 `json:"refused"`
}

var wayKinds = [...]string{link.FromParty: "party", link.FromSource: string(Source), link.FromPeer: string(PeerLink)}

func newWayIn(from origin) *WayIn {
	return &WayIn{Name: wayKinds[from.way] + "/" + from.name, Kind: wayKinds[from.way]}
}

type waysIn struct {
	mu        sync.Mutex
	byOrigin  map[origin]*WayIn
	strangers int
}

// origins returns the ways in that the configuration names.
func (r *rules) origins() (all []origin) {
	for name := range r.Parties {
		all = append(all, origin{link.FromParty, name})
	}
	for name := range r.Peers {
		all = append(all, origin{link.FromPeer, name})
	}
	for name := range r.Sources {
		all = append(all, origin{link.FromSource, name})
	}
	return all
}

func (r *rules) names(from origin) (named bool) {
	switch from.way {
	case link.FromParty:
		_, named = r.Parties[from.name]
	case link.FromSource:
		_, named = r.Sources[from.name]
	case link.FromPeer:
		_, named = r.Peers[from.name]
	}
	return named
}

// of returns where an origin is counted. Only a name that a stored message has borne is known to be valid.
func (w *waysIn) of(r *rules, from origin, valid bool) *WayIn {
	if way := w.byOrigin[from]; way != nil {
		return way
	}
	switch {
	case from == others || r.names(from):
	case valid && r.open && w.strangers < maxStrangers:
		w.strangers++
	default:
		return w.of(r, others, false)
	}
	if w.byOrigin == nil {
		w.byOrigin = map[origin]*WayIn{}
	}
	w.byOrigin[from] = newWayIn(from)
	return w.byOrigin[from]
}

// forgetUnused drops the counts of what the rules no longer let in.
func (w *waysIn) forgetUnused(r *rules) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.strangers = 0
	maps.DeleteFunc(w.byOrigin, func(from origin, _ *WayIn) bool {
		if from == others || r.names(from) {
			return false
		}
		if r.open && from.way == link.FromParty && w.strangers < maxStrangers {
			w.strangers++
			return false
		}
		return true
	})
}

// countAccepted counts a request that is synced.
func (e *Engine) countAccepted(arrivals []arrival, receipts []hop.Receipt) {
	if len(arrivals) == 0 {
		return
	}
	from, now := arrivals[0].origin, e.now().UTC()
	if from.way == link.FromParty {
		from.name = receipts[0].From
	}
	if from.way == link.FromSource {
		if control := e.links.get(linkName(Source, from.name)); control != nil {
			control.moved()
		}
	}
	e.waysIn.mu.Lock()
	defer e.waysIn.mu.Unlock()
	way := e.waysIn.of(e.rules(), from, true)
	for i := range arrivals {
		switch a := &arrivals[i]; {
		case receipts[i].Duplicate:
			way.Counts.Duplicates++
		case a.refusal != nil:
			way.refused(now, a.refusal)
		default:
			way.Counts.Accepted++
			way.Counts.Bytes += uint64(a.record.Envelope.Size)
			way.LastAccepted = now
		}
	}
}

// CountRefusal counts a party's request that ended in err, unless that is nil or has no code. A party's
// transport calls it, since most of what it refuses never comes to Accept.
func (e *Engine) CountRefusal(party string, err error) {
	e.countRefusal(origin{link.FromParty, party}, err)
}

func (e *Engine) countRefusal(from origin, err error) {
	why, coded := errors.AsType[*hop.Error](err)
	if !coded {
		return
	}
	e.waysIn.mu.Lock()
	defer e.waysIn.mu.Unlock()
	e.waysIn.of(e.rules(), from, false).refused(e.now().UTC(), why)
}

func (w *WayIn) refused(now time.Time, why error) {
	w.Counts.Refused++
	w.LastError, w.LastRefused = clip(why.Error(), maxReason), now
}

// WaysIn returns every party, peer and source, and the senders of an open node, by name.
func (e *Engine) WaysIn() []WayIn {
	rules, all := e.rules(), []WayIn{}
	e.waysIn.mu.Lock()
	for _, from := range rules.origins() {
		e.waysIn.of(rules, from, true)
	}
	for _, way := range e.waysIn.byOrigin {
		all = append(all, *way)
	}
	e.waysIn.mu.Unlock()
	slices.SortFunc(all, func(a, b WayIn) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
