package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// An entry is one line of the register; one field is set. Any member may add any, and all pass over
// one that no longer fits. Its JSON is a stored format, and so is a view's.
type entry struct {
	Found *founding `json:"found,omitempty"`
	Join  *joining  `json:"join,omitempty"`
	// Move begins a move, and Moved ends it once the new home has everything.
	Move  *move `json:"move,omitempty"`
	Moved *move `json:"moved,omitempty"`
}

type founding struct {
	ID         string            `json:"id"`
	Founders   []string          `json:"founders"`
	Homes      map[string]string `json:"homes,omitempty"`
	Partitions int32             `json:"partitions"`
}

// A joining names the store that is a member's home, in place of an earlier one if there was one.
type joining struct {
	Member   string `json:"member"`
	Store    string `json:"store"`
	Replaces string `json:"replaces,omitempty"`
}

type move struct {
	Recipient string `json:"recipient"`
	From      string `json:"from"`
	To        string `json:"to"`
	// Number is the version at which the move began.
	Number int `json:"number,omitempty"`
}

// A view is what the first Version entries come to. It does not change.
type view struct {
	Version  int      `json:"version"`
	Founding founding `json:"founding"`
	// Stores is by member. Moved and Moving are by recipient.
	Stores map[string]string `json:"stores,omitempty"`
	Moved  map[string]string `json:"moved,omitempty"`
	Moving map[string]move   `json:"moving,omitempty"`
}

func (v view) founded() bool { return v.Founding.ID != "" }

// after returns the next view, and whether the entry fitted.
func (v view) after(e entry) (_ view, fitted bool) {
	v.Version++
	switch {
	case !v.founded():
		if fitted = e.Found != nil && e.Found.ID != "" && len(e.Found.Founders) > 0 && e.Found.Partitions > 0; fitted {
			v.Founding = *e.Found
		}
	case e.Join != nil:
		if fitted = v.Stores[e.Join.Member] == e.Join.Replaces; fitted {
			v.Stores = with(v.Stores, e.Join.Member, e.Join.Store)
		}
	case e.Move != nil:
		if fitted = v.serves(e.Move.From, e.Move.Recipient) && e.Move.To != e.Move.From && v.Stores[e.Move.To] != ""; fitted {
			v.Moving = with(v.Moving, e.Move.Recipient, move{e.Move.Recipient, e.Move.From, e.Move.To, v.Version})
		}
	case e.Moved != nil:
		if fitted = e.Moved.Number != 0 && v.Moving[e.Moved.Recipient] == *e.Moved; fitted {
			v.Moving, v.Moved = without(v.Moving, e.Moved.Recipient), with(v.Moved, e.Moved.Recipient, e.Moved.To)
		}
	}
	return v, fitted
}

// founderFor spreads names over the founders. It must give the same in every release.
func (v view) founderFor(name string) string {
	sum := sha256.Sum256([]byte(name))
	return v.Founding.Founders[binary.BigEndian.Uint64(sum[:])%uint64(len(v.Founding.Founders))]
}

// firstHome is the founder through whose topic a recipient's messages go.
func (v view) firstHome(recipient string) string {
	if pinned := v.Founding.Homes[recipient]; pinned != "" {
		return pinned
	}
	return v.founderFor(recipient)
}

// home is the old one until a move has ended.
func (v view) home(recipient string) string {
	if moved := v.Moved[recipient]; moved != "" {
		return moved
	}
	return v.firstHome(recipient)
}

func (v view) isMoving(recipient string) bool { return v.Moving[recipient].Number != 0 }

// serves reports whether a member takes a recipient's messages. During a move none does.
func (v view) serves(member, recipient string) bool {
	return v.home(recipient) == member && !v.isMoving(recipient)
}

// readers returns the members that need a founder's topic.
func (v view) readers(founder string) []string {
	members := []string{founder}
	for recipient, member := range v.Moved {
		if !slices.Contains(members, member) && v.firstHome(recipient) == founder {
			members = append(members, member)
		}
	}
	return members
}

// readBy returns the founders whose topics a member needs.
func (v view) readBy(member string) []string {
	return slices.DeleteFunc(slices.Clone(v.Founding.Founders), func(founder string) bool {
		return !slices.Contains(v.readers(founder), member)
	})
}

// check refuses settings that say otherwise than the register. Nothing follows such settings, so
// they would only mislead.
func (v view) check(s *Settings) error {
	if !v.founded() {
		return nil
	}
	var problems []error
	for _, founder := range v.Founding.Founders {
		if s.Members[founder] == nil {
			problems = append(problems, fmt.Errorf("cluster.members lacks %q, which founded the cluster and so is the home of a share of all recipients", founder))
		}
	}
	for _, recipient := range slices.Sorted(maps.Keys(v.Moved)) {
		if member := v.Moved[recipient]; s.Members[member] == nil && !slices.Contains(v.Founding.Founders, member) {
			problems = append(problems, fmt.Errorf("cluster.members lacks %q, which is the home of %q: move that first", member, recipient))
		}
	}
	for _, recipient := range slices.Sorted(maps.Keys(s.Homes)) {
		// A file may still say where a recipient began.
		if member := s.Homes[recipient]; member != v.home(recipient) && member != v.firstHome(recipient) {
			problems = append(problems, fmt.Errorf("cluster.homes would move %q from %q to %q: remove that line, and run relay cluster move", recipient, v.home(recipient), member))
		}
	}
	if founded := v.Founding.Partitions; cmp.Or(s.Partitions, founded) != founded {
		problems = append(problems, fmt.Errorf("cluster.partitions is %d, but the cluster was founded with %d, by which groups keep their order", s.Partitions, founded))
	}
	return errors.Join(problems...)
}

func with[V any](m map[string]V, key string, value V) map[string]V {
	next := make(map[string]V, len(m)+1)
	maps.Copy(next, m)
	next[key] = value
	return next
}

func without[V any](m map[string]V, key string) map[string]V {
	next := maps.Clone(m)
	delete(next, key)
	return next
}
