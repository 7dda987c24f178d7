package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

// A source that starts at the latest edge skips only what its topic held when it first started.
// It may reach the topic much later, so it keeps a note of that start.

// A startNote's JSON is a stored format.
type startNote struct {
	// At is in milliseconds, like a record's timestamp.
	At int64 `json:"at"`
	// Missing says that the topic did not exist at some time since.
	Missing bool `json:"missing,omitempty"`
}

// A firstStart keeps the note. It is nil for a reader that needs none, and then does nothing.
type firstStart struct {
	key         string
	checkpoints link.Checkpoints
	note        startNote
	stored      []byte
	// late says that an earlier attempt has made the note.
	late bool
}

// begin comes before each attempt to reach the topic.
func (f *firstStart) begin(ctx context.Context) (err error) {
	if f == nil {
		return nil
	}
	f.stored, err = loadCheckpoint(f.checkpoints, f.key, &f.note)
	f.late = f.stored != nil
	if err != nil || f.late {
		return err
	}
	return f.save(ctx, startNote{At: host.From(ctx).Now().UnixMilli()})
}

func (f *firstStart) noteMissingTopic(ctx context.Context) error {
	if f == nil || f.note.Missing {
		return nil
	}
	return f.save(ctx, startNote{At: f.note.At, Missing: true})
}

func (f *firstStart) save(ctx context.Context, note startNote) error {
	checkpoint := replacing(f.key, f.stored, note)
	if err := f.checkpoints.Save(ctx, checkpoint); err != nil {
		return err
	}
	f.note, f.stored = note, checkpoint.New
	return nil
}

// moveEdgeBack puts each partition's latest edge where it was at the first start.
// waited says that the attempt has had to wait for its turn.
func (f *firstStart) moveEdgeBack(ctx context.Context, client *kgo.Client, topic string, extents []extent, waited bool) error {
	if f == nil {
		return nil
	}
	if f.note.Missing {
		for i := range extents {
			extents[i].stable = extents[i].start
		}
		return nil
	}
	return moveEdgeBackTo(ctx, client, topic, extents, f.note.At, f.late || waited)
}

// promptly is how soon after an operator's resume the end of a partition still counts as the end at that time.
const promptly = 2 * time.Second

// moveChosenEdgeBack puts each partition's latest edge where it was when an operator chose it.
// read is nil if nothing has been read of this topic.
func moveChosenEdgeBack(ctx context.Context, client *kgo.Client, topic string, extents []extent, chosenAt int64, read map[int32]place, waited bool) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	late := waited || host.From(ctx).Now().Sub(time.UnixMilli(chosenAt)) > promptly
	present := slices.Clone(extents)
	if err := moveEdgeBackTo(ctx, client, topic, extents, chosenAt, late); err != nil {
		return err
	}
	// A record that is dated ahead must not lead the source back over what it has read.
	for i := range extents {
		extents[i].stable = max(extents[i].stable, min(read[int32(i)].Offset, present[i].stable))
	}
	return nil
}

// moveEdgeBackTo puts each partition's latest edge before the first record that is dated after a time, in milliseconds.
func moveEdgeBackTo(ctx context.Context, client *kgo.Client, topic string, extents []extent, at int64, late bool) error {
	listed, err := kadm.NewClient(client).ListOffsetsAfterMilli(ctx, at+1, topic)
	now := host.From(ctx).Now().UnixMilli()
	for i := range extents {
		first, ok := listed.Lookup(topic, int32(i))
		if !ok {
			first.Err = kerr.OffsetNotAvailable
		}
		if err := cmp.Or(err, first.Err); err != nil {
			return fmt.Errorf("finding what was written to topic %q since its latest edge was chosen: %w", topic, err)
		}
		// A record that is dated ahead may be of any age. An attempt that is not late can go by the end instead.
		if first.Offset >= 0 && (late || first.Timestamp <= now) {
			extents[i].stable = min(extents[i].stable, first.Offset)
		}
	}
	return nil
}
