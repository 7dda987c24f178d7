package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
)

// format numbers the layout of all that a node stores. A release opens its own format and older ones.
const format = 2

// Keys below firstUserKey are the journal's own.
const (
	identityPrefix = 0x00
	counterPrefix  = 0x01
	firstUserKey   = 0x02
)

var identityKey = []byte{identityPrefix}

// identity is JSON so that every release can read the format number, whatever else changes.
type identity struct {
	Format  int    `json:"format"`
	Node    string `json:"node"`
	StoreID string `json:"store_id"`
}

func (i *identity) encode() []byte {
	encoded, _ := json.Marshal(i) // numbers and text cannot fail
	return encoded
}

func (i *identity) decode(stored []byte) error {
	if err := json.Unmarshal(stored, i); err != nil {
		return fmt.Errorf("its identity is unreadable: %w", err)
	}
	if i.Format > format {
		return fmt.Errorf("it has format %d, and this release reads up to format %d: use a newer release", i.Format, format)
	}
	return nil
}

// Node returns the name of the node that the journal belongs to.
func (j *Journal) Node() string { return j.identity.Node }

// StoreID returns the random id that tells this journal from any other under the same node name.
func (j *Journal) StoreID() string { return j.identity.StoreID }

func (j *Journal) identify(ctx context.Context) error {
	return j.Update(ctx, func(tx *Tx) error {
		stored := tx.Get(identityKey)
		if stored == nil {
			j.identity = identity{Format: format, Node: j.options.Node, StoreID: rand.Text()}
			return tx.batch.Set(identityKey, j.identity.encode(), nil)
		}
		if err := j.identity.decode(stored); err != nil {
			return err
		}
		if j.identity.Node != j.options.Node {
			return fmt.Errorf("it belongs to node %q, not %q: Kafka and peers know it by that name, so set node to it or use another directory",
				j.identity.Node, j.options.Node)
		}
		// Each format only adds to the one before, so the new number is all of the upgrade. It keeps older releases out.
		if j.identity.Format < format {
			j.identity.Format = format
			return tx.batch.Set(identityKey, j.identity.encode(), nil)
		}
		return nil
	})
}
