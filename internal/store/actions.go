package store

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// How many actions are kept of the operators, and of each other owner.
const (
	maxActions       = 100_000
	maxOwnersActions = 10_000
)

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
	// Owner, if set, tells LogAction who can cause the action at will. It pushes out only that owner's.
	Owner string `json:"-" cbor:"-"`
}

// These count the actions that were ever logged, and so number them all.
const (
	operatorActions Counter = "action"
	ownedActions    Counter = "party-action"
)

// The operators' actions lie at consecutive places. The others lie beyond those, newest first.
func operatorActionKey(place uint64) key { return tableActions.key().number(place) }
func ownedActionKey(number uint64) key   { return tableActions.key().number(math.MaxUint64 - number) }

// LogAction records an action and returns its number.
func (t Tx) LogAction(action *Action) uint64 {
	action.Number = t.Count(operatorActions) + t.Count(ownedActions) + 1
	if action.Owner != "" {
		t.logOwnedAction(action)
		return action.Number
	}
	place := t.Add(operatorActions, 1)
	put(t, operatorActionKey(place), action)
	if place > maxActions {
		t.tx.Delete(operatorActionKey(place - maxActions))
	}
	return action.Number
}

// logOwnedAction keeps the numbers of an owner's actions in a ring of counters, to find the one that has to go.
func (t Tx) logOwnedAction(action *Action) {
	t.Add(ownedActions, 1)
	ring := ownedActions + Counter("/"+action.Owner)
	slot := ring + Counter("\x00"+decimal(t.Add(ring, 1)%maxOwnersActions))
	if oldest := t.Count(slot); oldest != 0 {
		t.tx.Delete(ownedActionKey(oldest))
	}
	t.SetCount(slot, action.Number)
	put(t, ownedActionKey(action.Number), action)
}

// Actions returns up to limit actions below a number, or the latest if it is zero, newest first.
func (r Reader) Actions(below uint64, limit int) []Action {
	below = min(cmp.Or(below, math.MaxInt64), math.MaxInt64)
	actions := append(r.latestOfOperators(below, limit), r.latestOfOwners(below, limit)...)
	slices.SortFunc(actions, func(a, b Action) int { return cmp.Compare(b.Number, a.Number) })
	return actions[:min(limit, len(actions))]
}

func (r Reader) latestOfOwners(below uint64, limit int) (actions []Action) {
	cursor := r.raw.Range(ownedActionKey(below-1), tableActions.key().end())
	defer cursor.Close()
	for len(actions) < limit && cursor.Next() {
		action, _ := decode[Action](r, cursor.Value())
		actions = append(actions, *action)
	}
	return actions
}

func (r Reader) latestOfOperators(below uint64, limit int) (actions []Action) {
	last := sort.Search(int(r.Count(operatorActions)), func(i int) bool {
		action := r.operatorAction(uint64(i) + 1)
		return action != nil && action.Number >= below
	})
	for place := uint64(last); place > 0 && len(actions) < limit; place-- {
		action := r.operatorAction(place)
		if action == nil {
			break
		}
		actions = append(actions, *action)
	}
	return actions
}

// operatorAction returns nil if the action is no longer kept.
func (r Reader) operatorAction(place uint64) *Action {
	action := get[Action](r, operatorActionKey(place))
	// Format 1 had all actions at such places, and stored no numbers.
	if action != nil && action.Number == 0 {
		action.Number = place
	}
	return action
}
