package engine

import (
	"context"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// HasHadParties reports whether a journal's node has ever run with a party or a peer. It takes no
// engine, because opening one without the parties would already act on their messages.
func HasHadParties(j *journal.Journal) (had bool, err error) {
	err = j.View(func(r *journal.Reader) error {
		had = store.Read(r).ShowsParties(reservedPrefix)
		return nil
	})
	return had, err
}

// NoteParties makes HasHadParties true for good.
func NoteParties(ctx context.Context, j *journal.Journal) error {
	noted := false
	err := j.View(func(r *journal.Reader) error {
		noted = store.Read(r).Count(store.HadParties) > 0
		return nil
	})
	if noted || err != nil {
		return err
	}
	return j.Update(ctx, func(tx *journal.Tx) error {
		store.Write(tx).SetCount(store.HadParties, 1)
		return nil
	})
}
