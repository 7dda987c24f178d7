package salvage

import (
	"context"
	"strings"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// keepSourcesPlaces tells each source where it stood before the log lost writes. Its later writes have
// moved its offsets past the records of those.
func (m *mender) keepSourcesPlaces(ctx context.Context, damage *journal.Damage) error {
	if damage.Holes == 0 {
		return nil
	}
	return m.repeat(ctx, func(tx store.Tx) bool {
		keep := func(name string, value []byte) {
			// What an earlier salvage has left, and the source has not yet used, reaches further back.
			if tx.Checkpoint(link.BeforeLoss(name)) == nil {
				tx.PutCheckpoint(link.BeforeLoss(name), value)
			}
		}
		for key, value := range damage.BeforeHole {
			name := store.CheckpointName(key)
			if strings.HasPrefix(name, link.SourceOffsets) || strings.HasPrefix(name, link.SourceDeferred) {
				keep(name, value)
			}
		}
		for _, name := range tx.CheckpointNames(link.SourceOffsets) {
			keep(name, []byte("null"))
		}
		return false
	})
}
