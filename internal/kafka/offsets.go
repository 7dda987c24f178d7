package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
)

// progress is how far a topic has been read. Its JSON is a stored format.
type progress struct {
	identity
	Partitions map[int32]place `json:"partitions"`
	// Histories are kept by sources only.
	Histories histories `json:"histories,omitempty"`
}

// A place is the next offset to read, with the leader epoch of the record before it: the epoch
// shows a log that was cut back and has grown again.
type place struct {
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"epoch"`
}

const noEpoch = -1

func (p progress) after(records []*kgo.Record) progress {
	p.Partitions = maps.Clone(p.Partitions)
	for _, r := range records {
		p.Partitions[r.Partition] = place{r.Offset + 1, r.LeaderEpoch}
	}
	return p
}

// placesIn returns nil unless the progress is that of a topic.
func (p *progress) placesIn(topic identity) map[int32]place {
	if p == nil || !p.matches(topic) {
		return nil
	}
	return p.Partitions
}

func (p progress) offsets() map[int32]kgo.Offset {
	offsets := map[int32]kgo.Offset{}
	for partition, at := range p.Partitions {
		offsets[partition] = kgo.NewOffset().At(at.Offset).WithEpoch(at.Epoch)
	}
	return offsets
}

// An extent is what a partition holds. Transactions from stable on may still be open.
type extent struct{ start, stable, end int64 }

func listExtents(ctx context.Context, client *kgo.Client, t topic) ([]extent, error) {
	admin := kadm.NewClient(client)
	extents := make([]extent, t.partitions)
	for _, bound := range []struct {
		list func(context.Context, ...string) (kadm.ListedOffsets, error)
		set  func(*extent, int64)
	}{
		{admin.ListStartOffsets, func(e *extent, offset int64) { e.start = offset }},
		{admin.ListCommittedOffsets, func(e *extent, offset int64) { e.stable = offset }},
		{admin.ListEndOffsets, func(e *extent, offset int64) { e.end = offset }},
	} {
		places, err := listPlaces(ctx, t, bound.list)
		if err != nil {
			return nil, err
		}
		for partition, at := range places {
			bound.set(&extents[partition], at.Offset)
		}
	}
	return extents, nil
}

// listPlaces returns what a listing of offsets says of each partition, or fails if it leaves one out.
func listPlaces(ctx context.Context, t topic, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[int32]place, error) {
	places := map[int32]place{}
	listed, err := list(ctx, t.name)
	for partition := int32(0); err == nil && partition < t.partitions; partition++ {
		found, ok := listed.Lookup(t.name, partition)
		if err = found.Err; !ok || err == nil && found.Offset < 0 {
			err = kerr.OffsetNotAvailable
		}
		places[partition] = place{found.Offset, found.LeaderEpoch}
	}
	if err != nil {
		return nil, fmt.Errorf("listing the offsets of topic %q: %w", t.name, err)
	}
	return places, nil
}

// plan decides where to read each partition. stored is nil for a new source, and chosen is nil
// unless an operator has named a position. What would skip or repeat records unasked is a *link.Stop.
func plan(t topic, extents []extent, stored *progress, start link.Edge, chosen *link.Position) (progress, error) {
	edge := link.Edge("")
	switch {
	case chosen != nil && chosen.Edge != link.Earliest && chosen.Edge != link.Latest && len(chosen.Offsets) == 0:
		return progress{}, sourceStop("the position names neither an edge nor offsets")
	case chosen != nil && chosen.Edge != "":
		edge = chosen.Edge
	case stored == nil:
		edge = start
	case !stored.matches(t.identity) && chosen == nil && stored.Cluster == t.Cluster:
		return progress{}, placeGone{recreated(t.name)}
	case !stored.matches(t.identity) && chosen == nil:
		return progress{}, recreated(t.name)
	case !stored.matches(t.identity):
		edge = link.Earliest
	case len(stored.Partitions) > len(extents):
		// Partitions are never removed, so the broker that answered is behind.
		return progress{}, fmt.Errorf("topic %q is said to have %d partitions, but had %d", t.name, len(extents), len(stored.Partitions))
	}

	planned := progress{identity: t.identity, Partitions: map[int32]place{}}
	for i, held := range extents {
		partition := int32(i)
		at := place{0, noEpoch} // A partition that was added is read from its first record.
		switch edge {
		case link.Earliest:
			at.Offset = held.start
		case link.Latest:
			at.Offset = held.stable
		default:
			if known, ok := stored.Partitions[partition]; ok {
				at = known
			}
		}
		planned.Partitions[partition] = at
	}
	if chosen != nil {
		for partition, offset := range chosen.Offsets {
			if partition < 0 || partition >= t.partitions {
				return progress{}, sourceStop("the position names partition %d, but topic %q has %d", partition, t.name, t.partitions)
			}
			planned.Partitions[partition] = place{offset, noEpoch}
		}
	}
	for i, held := range extents {
		if at := planned.Partitions[int32(i)]; at.Offset < held.start || at.Offset > held.end {
			stop := sourceStop("offset %d of %s/%d has vanished: the partition now runs from %d to %d", at.Offset, t.name, i, held.start, held.end)
			if chosen == nil && at.Offset < held.start {
				return progress{}, placeGone{stop}
			}
			return progress{}, stop
		}
	}
	return planned, nil
}

// placeGone is a stop that nothing can mend: the reader's place will not come back.
type placeGone struct{ *link.Stop }

func (g placeGone) Unwrap() error { return g.Stop }

func recreated(topic string) *link.Stop {
	return sourceStop("topic %q is not the one that was being read: it was created anew, or this is another cluster", topic)
}

const sourceAdvice = ". Resume the source at the earliest or latest edge, or at offsets of your choice"

// adviseSource says in a stop how a source is to be resumed. Other readers share its stops, but take no position.
func adviseSource(err error) {
	if gone, ok := errors.AsType[placeGone](err); ok {
		gone.NeedsPosition = true
	}
	if cut, ok := errors.AsType[*cutBack](err); ok {
		cut.stop.Reason = strings.TrimSuffix(cut.stop.Reason, sourceAdvice) + ". Resume the source without a position: it goes on where the new records begin"
	}
}

func sourceStop(format string, args ...any) *link.Stop {
	return &link.Stop{Reason: fmt.Sprintf(format, args...) + sourceAdvice}
}
