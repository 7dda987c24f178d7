package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// A record that its producer has dated ahead seems to be written after its recipient's name passed to another
// party. So a source notes the end of each partition whenever a name passes on. A record that lies before such an
// end, and yet is dated after the note, may be of any age. It counts as written before the name passed on.

// usualClockError is how far ahead a producer's clock may be without anyone noticing.
const usualClockError = 5 * time.Minute

// endNotes are those of one topic, oldest first. Their JSON is a stored format. A value does not change.
type endNotes struct {
	identity
	// Latest is the node's latest holder when the ends were last looked up.
	Latest link.Holder `json:"latest"`
	Notes  []endNote   `json:"notes,omitempty"`
}

type endNote struct {
	// Before was the node's latest holder before the names passed on that this note was made for.
	Before link.Holder `json:"before"`
	// At is the latest timestamp that is believed, in milliseconds: when Kafka had told the ends, or a little after.
	At   int64           `json:"at"`
	Ends map[int32]place `json:"ends"`
}

// covers reports whether a record was in the topic when the note was made. After a cut its offset alone would not say.
func (n endNote) covers(r *kgo.Record) bool {
	end := n.Ends[r.Partition]
	return r.Offset < end.Offset && (end.Epoch == noEpoch || r.LeaderEpoch <= end.Epoch)
}

// holderOf returns the latest holder that a record can have been written for.
func (all endNotes) holderOf(origin identity, r *kgo.Record) link.Holder {
	holder := all.Latest
	if !all.matches(origin) {
		return holder
	}
	for _, note := range slices.Backward(all.Notes) {
		if !note.covers(r) {
			break
		}
		if r.Timestamp.UnixMilli() > note.At {
			holder = note.Before
		}
	}
	return holder
}

// An endKeeper keeps a source's endNotes.
type endKeeper struct {
	source      *Source
	intake      link.SourceIntake
	checkpoints link.Checkpoints

	mu    wake.Lock
	notes endNotes
	// outdated fires when another name may have passed on. It is nil until the notes are loaded.
	outdated <-chan struct{}
}

// watch makes each note at once, also while the source is paused or waits for room. The later a note
// is made, the more records have a timestamp that it must believe.
func (k *endKeeper) watch(ctx context.Context) {
	var noted link.Holder
	for failures := 0; ; {
		latest, outdated, err := k.intake.LatestHolder()
		if err == nil && latest > max(noted, link.FirstHolder) {
			err = inTurn(ctx, k.source.Cluster.connectionsPerLink(), func(ctx context.Context, _ *host.Turn) error {
				_, err := k.current(ctx)
				return err
			})
		}
		wait := time.Hour
		if err == nil {
			noted, failures = latest, 0
		} else {
			// The reader meets the same fault before it stores a record, and reports it.
			failures++
			wait = doubling(100*time.Millisecond, lookInterval, failures)
		}
		if !wake.Sleep(ctx, wait, outdated) {
			return
		}
	}
}

// current returns the notes once they allow for every name that has passed on.
func (k *endKeeper) current(ctx context.Context) (endNotes, error) {
	if err := k.mu.Acquire(ctx); err != nil {
		return endNotes{}, err
	}
	defer k.mu.Unlock()
	if k.outdated != nil && !wake.Fired(k.outdated) {
		return k.notes, nil
	}
	latest, outdated, err := k.intake.LatestHolder()
	if err != nil {
		return endNotes{}, err
	}
	key := "kafka/ends/" + k.source.Topic + "/" + k.source.Name
	notes := endNotes{Latest: link.FirstHolder}
	stored, err := loadCheckpoint(k.checkpoints, key, &notes)
	if err != nil {
		return endNotes{}, err
	}
	if notes.Latest < latest {
		if notes, err = k.withPresentEnds(ctx, notes, latest); err != nil {
			return endNotes{}, err
		}
		if err := k.checkpoints.Save(ctx, replacing(key, stored, notes)); err != nil {
			return endNotes{}, err
		}
	}
	k.notes, k.outdated = notes, outdated
	return notes, nil
}

// withPresentEnds adds a note, and drops those whose records Kafka has deleted.
func (k *endKeeper) withPresentEnds(ctx context.Context, old endNotes, latest link.Holder) (endNotes, error) {
	client, err := k.source.Cluster.connect(ctx)
	if err != nil {
		return endNotes{}, err
	}
	defer client.Close()
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	t, err := describeTopic(step, client, k.source.Topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		// A broker that has just started may not know the topic yet, so the earlier notes stay.
		old.Latest = latest
		return old, nil
	}
	if err != nil {
		return endNotes{}, err
	}
	ends, err := listPlaces(step, t, kadm.NewClient(client).ListEndOffsets)
	if err != nil {
		return endNotes{}, err
	}
	now := host.From(ctx).Now()
	// A note may be made long after the name passed on, as for a new source. A clock that is a little fast explains more then.
	believed := now.Add(min(max(now.Sub(latest.Since()), 0), usualClockError))
	note := endNote{Before: old.Latest, At: believed.UnixMilli(), Ends: ends}
	starts, err := listPlaces(step, t, kadm.NewClient(client).ListStartOffsets)
	if err != nil {
		return endNotes{}, err
	}
	notes := []endNote{note}
	if old.matches(t.identity) {
		notes = slices.Concat(old.Notes, notes)
	}
	notes = slices.DeleteFunc(notes, func(n endNote) bool { return n.endsBefore(starts) })
	return endNotes{identity: t.identity, Latest: latest, Notes: notes}, nil
}

func (n endNote) endsBefore(starts map[int32]place) bool {
	for partition, end := range n.Ends {
		if end.Offset > starts[partition].Offset {
			return false
		}
	}
	return true
}
