package api

import (
	"net/http"
	"time"

	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/journal"
)

func (a *admin) backup(x *exchange) error {
	return a.engine.Backup(x.request.Context(), x.actor(), func(j *journal.Journal, now time.Time, goOn func() error) error {
		x.Header().Set("Content-Type", "application/octet-stream")
		x.Header().Set("Cache-Control", "no-store")
		if err := backup.Write(x, j, now, goOn); err != nil {
			a.log.Warn().Err(err).Msg("a backup broke off")
			// The status has gone out. Only a broken connection keeps a plain client from believing it.
			x.Flush()
			panic(http.ErrAbortHandler)
		}
		return nil
	})
}
