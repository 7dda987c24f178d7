package store

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// maxActions is how many actions of each series are kept.
const maxActions = 100_000

// An Action is something that an operator or a party did, or that an agreement did in an operator's stead.
type Action struct {
	Number uint64    `json:"number" cbor:"11,keyasint,omitempty"`
	At     time.Time `json:"at" cbor:"1,keyasint"`
	Actor  string    `json:"actor" cbor:"2,keyasint"`
	Action string    `json:"action" cbor:"3,keyasint"`
	Link   string    `json:"link,omitempty" cbor:"4,keyasint,omitempty"`
	From   string    `json:"from,omitempty" cbor:"5,keyasint,omitempty"`
	To     string    `json:"to,omitempty" cbor:"6,keyasint,omitempty"`
	ID     string    `json:"id,omitempty" cbor:"7,keyasint,omitempty"`
	Group  string    `json:"group,omitempty" cbor:"8,keyasint,omitempty"`
	Detail string    `json:"detail,omitempty" cbor:"9,keyasint,omitempty"`
	// Subscription is its party, a slash and its name.
	Subscription string `json:"subscription,omitempty" cbor:"10,keyasint,omitempty"`
	// ByParty tells LogAction that a party can cause the action at will.
	ByParty bool `json:"-" cbor:"-"`
}

// A series holds actions at consecutive places. Parties have one of their own, so that theirs push out no operator's.
type series struct {
	length Counter
	// base keeps the keys of the two apart.
	base uint64
}

var (
	operatorActions = series{length: "action"}
	partyActions    = series{length: "party-action", base: 1 << 63}
)

func (s series) key(place uint64) key { return tableActions.key().number(s.base + place) }

// at returns nil if the action is no longer kept.
func (s series) at(r Reader, place uint64) *Action {
	action := get[Action](r, s.key(place))
	// Format 1 had one series, and stored no numbers.
	if action != nil && action.Number == 0 {
		action.Number = place
	}
	return action
}

// latest returns up to limit actions below a number, newest first.
func (s series) latest(r Reader, below uint64, limit int) (actions []Action) {
	last := sort.Search(int(r.Count(s.length)), func(i int) bool {
		action := s.at(r, uint64(i)+1)
		return action != nil && action.Number >= below
	})
	for place := uint64(last); place > 0 && len(actions) < limit; place-- {
		action := s.at(r, place)
		if action == nil {
			break
		}
		actions = append(actions, *action)
	}
	return actions
}

// LogAction records an action and returns its number.
func (t Tx) LogAction(action *Action) uint64 {
	s := operatorActions
	if action.ByParty {
		s = partyActions
	}
	place := t.Add(s.length, 1)
	action.Number = t.Count(operatorActions.length) + t.Count(partyActions.length)
	put(t, s.key(place), action)
	if place > maxActions {
		t.tx.Delete(s.key(place - maxActions))
	}
	return action.Number
}

// Actions returns up to limit actions below a number, or the latest if it is zero, newest first.
func (r Reader) Actions(below uint64, limit int) []Action {
	below = cmp.Or(below, math.MaxUint64)
	actions := append(operatorActions.latest(r, below, limit), partyActions.latest(r, below, limit)...)
	slices.SortFunc(actions, func(a, b Action) int { return cmp.Compare(b.Number, a.Number) })
	return actions[:min(limit, len(actions))]
}
