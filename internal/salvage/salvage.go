// Package salvage says what is left of a damaged store, and makes a sound one of it.
//
// The journal copies what can be read. The records and the identities then vouch for each other,
// and all else (counters, holds, groups, lists) is worked out again from them.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/relay/relay/internal/datadir"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// A Kind is a kind of finding.
type Kind string

// The kinds of finding.
const (
	Unreadable Kind = "unreadable" // part of the journal; what it held alone cannot be named
	Lost       Kind = "lost"       // an unsettled message is gone; its sender sees it as failed, and may send it again
	Spoilt     Kind = "spoilt"     // a payload no longer matches its digest, and will never be delivered
	Mended     Kind = "mended"     // something that follows from the messages did not agree with them
)

// A Finding is one thing that is wrong.
type Finding struct {
	Kind   Kind   `json:"kind"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	ID     string `json:"id,omitempty"`
	Detail string `json:"detail"`
}

// A Summary counts what is left, and what was found.
type Summary struct {
	Node string `json:"node"`
	// Queued counts the unsettled messages of each queue.
	Queued map[string]int `json:"queued"`
	// Parked counts dead letters too.
	Parked   int          `json:"parked"`
	Waiting  int          `json:"waiting"`
	Retained int          `json:"retained"`
	IDs      int          `json:"ids"`
	Findings map[Kind]int `json:"findings"`
}

// Sound reports whether nothing was wrong.
func (s *Summary) Sound() bool { return len(s.Findings) == 0 }

// Salvage makes a sound store in into from the one in dir, which it does not change, and reports each
// finding as it goes. If there was any, the new store starts with its last-hop links and sources paused.
func Salvage(ctx context.Context, dir, into string, report func(Finding)) (summary *Summary, err error) {
	disk := host.From(ctx).Disk
	// A failure removes into, so nothing of the user's may be there.
	names, err := disk.List(into)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s cannot be the new directory: %w", into, err)
	}
	if len(names) > 0 {
		return nil, fmt.Errorf("%s is not empty; name a new directory", into)
	}
	j, damage, err := journal.SalvageWatching(ctx, dir, into, store.CheckpointKeys())
	if err == nil {
		m := newMender(j, report)
		if datadir.LacksMarker(disk, dir) {
			m.find(Mended, "a marker file was missing, so the newest list of the journal's files was used")
		}
		m.describe(&damage)
		summary, err = &m.Summary, errors.Join(m.mend(ctx), m.keepSourcesPlaces(ctx, &damage), j.Close())
	}
	if err != nil {
		// A copy that is half mended must not pass for a store.
		return nil, errors.Join(err, disk.RemoveAll(into))
	}
	return summary, nil
}

func (m *mender) describe(damage *journal.Damage) {
	for _, keys := range damage.Ranges {
		m.find(Unreadable, "whatever lay %s", store.DescribeRange(keys))
	}
	for _, key := range damage.Values {
		m.find(Unreadable, "an entry of %s", store.DescribeKey(key))
	}
	if damage.MendedBits > 0 {
		m.find(Mended, "%d flipped bit(s) in the journal's list of its files", damage.MendedBits)
	}
	if damage.Manifest {
		m.find(Unreadable, "part of the journal's list of its files: messages may be missing, and deliveries may repeat")
	}
	if damage.Holes > 0 {
		m.find(Unreadable, "%d part(s) of the log of recent writes: messages may be missing, and deliveries may repeat", damage.Holes)
	}
	if damage.Tail {
		m.find(Unreadable, "the end of the log: the last messages that were acknowledged may be missing, and deliveries may repeat")
	}
}
