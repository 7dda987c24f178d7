package store

import (
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/journal"
)

// A Link is what a restart must not forget about a link or a source.
type Link struct {
	// Paused holds it until an operator resumes it. Stopped says that it stopped itself, for Reason.
	Paused   bool           `cbor:"1,keyasint,omitempty"`
	Stopped  bool           `cbor:"2,keyasint,omitempty"`
	Reason   string         `cbor:"3,keyasint,omitempty"`
	Since    Time           `cbor:"4,keyasint,omitempty"`
	Position *link.Position `cbor:"5,keyasint,omitempty"`
	// Gone lists the flows for which a link has stopped. It is then not paused, since the others go on.
	Gone []Flow `cbor:"6,keyasint,omitempty"`
}

// A Flow is what one sender sends to one recipient.
type Flow struct {
	From string `cbor:"1,keyasint"`
	To   string `cbor:"2,keyasint"`
}

// Link returns the stored state of a link.
func (r Reader) Link(name string) Link {
	if stored := get[Link](r, tableLinks.key().name(name)); stored != nil {
		return *stored
	}
	return Link{}
}

// PutLink stores the state of a link.
func (t Tx) PutLink(name string, state Link) { put(t, tableLinks.key().name(name), &state) }

// Checkpoint returns a value of a transport's or the engine's own, or nil.
func (r Reader) Checkpoint(name string) []byte { return r.raw.Get(tableCheckpoints.key().name(name)) }

// PutCheckpoint stores such a value, or deletes it if it is empty.
func (t Tx) PutCheckpoint(name string, value []byte) {
	if k := tableCheckpoints.key().name(name); len(value) == 0 {
		t.tx.Delete(k)
	} else {
		t.tx.Set(k, value)
	}
}

// CheckpointNames returns the names that begin with a prefix.
func (r Reader) CheckpointNames(prefix string) (names []string) {
	for rest := range r.rows(append(tableCheckpoints.key(), prefix...), "") {
		names = append(names, prefix+trimName(rest))
	}
	return names
}

// CheckpointKeys is where the journal has the checkpoints.
func CheckpointKeys() journal.KeyRange {
	return journal.KeyRange{After: tableCheckpoints.key(), Before: tableCheckpoints.key().end()}
}

// CheckpointName returns the name in one of those keys.
func CheckpointName(key string) string { return trimName([]byte(key[1:])) }

// maxActions is how many actions are kept.
const maxActions = 100_000

// An Action is something that an operator did, or that an agreement did in an operator's stead.
type Action struct {
	Number uint64    `json:"number" cbor:"-"`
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
}

// LogAction records an action and returns its number.
func (t Tx) LogAction(action *Action) uint64 {
	number := t.Add(actionNumbers, 1)
	put(t, tableActions.key().number(number), action)
	if number > maxActions {
		t.tx.Delete(tableActions.key().number(number - maxActions))
	}
	return number
}

// Actions returns up to limit actions below a number, or the latest if it is zero, newest first.
func (r Reader) Actions(below uint64, limit int) []Action {
	var actions []Action
	number := r.Count(actionNumbers)
	if below > 0 {
		number = min(number, below-1)
	}
	for ; len(actions) < limit; number-- {
		action := get[Action](r, tableActions.key().number(number))
		if action == nil {
			break
		}
		action.Number = number
		actions = append(actions, *action)
	}
	return actions
}
