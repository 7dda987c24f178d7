package store

import (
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
	// NeedsPosition is link.Stop's.
	NeedsPosition bool `cbor:"7,keyasint,omitempty"`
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

// DeleteLink forgets the state of a link.
func (t Tx) DeleteLink(name string) { t.tx.Delete(tableLinks.key().name(name)) }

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
