package engine

import (
	"context"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// NoteParties records whether a journal's node has a party or a peer now, and reports whether it has ever
// had one. It takes no engine, because opening one without the parties would already act on their messages.
func NoteParties(ctx context.Context, j *journal.Journal, hasParties bool) (had bool, err error) {
	var noted uint64
	err = j.View(func(raw *journal.Reader) error {
		r := store.Read(raw)
		noted = r.Count(store.PartyHistory)
		had = hasParties || noted == store.HadParties || noted == 0 && r.ShowsParties(reservedPrefix)
		return nil
	})
	history := uint64(store.AlwaysOpen)
	if had {
		history = store.HadParties
	}
	if err != nil || history == noted {
		return had, err
	}
	return had, j.Update(ctx, func(tx *journal.Tx) error {
		store.Write(tx).SetCount(store.PartyHistory, history)
		return nil
	})
}
