package engine

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// Backup lends the journal to write, and removes no payload file until that returns. write must ask
// goOn between its steps: a backup pins disk space, so it gives way to intake, and to a node that stops.
func (e *Engine) Backup(ctx context.Context, actor string, write func(j *journal.Journal, now time.Time, goOn func() error) error) error {
	if !e.backingUp.CompareAndSwap(false, true) {
		return hop.Errorf(hop.Conflict, "another backup is under way")
	}
	defer e.backingUp.Store(false)
	if err := e.Log(ctx, actor, "backup", Action{}); err != nil {
		return err
	}
	// A node that is already full may be backed up to move it to a larger disk.
	hadRoom := e.journal.Headroom() >= 0
	return write(e.journal, e.now(), func() error {
		switch {
		case e.draining.Err() != nil:
			return errStopping()
		case hadRoom && e.journal.Headroom() < 0:
			return hop.Errorf(hop.DiskFull, "free disk space fell to its floor, and a backup keeps it from being freed")
		}
		return ctx.Err()
	})
}

// restoredPosition is where a link of a restored store goes on, unless its operator gives another.
// Kafka has no mark for the new store, which a link that finds its own place would take for lost data.
func (c *change) restoredPosition(control *control) *link.Position {
	was := c.Link(control.name)
	switch {
	case control.kind != Kafka, was.Position != nil && was.Position.After != nil:
		return was.Position
	case was.Stopped, was.Position != nil:
		// It had a fault that the restore has not mended, so it is to stop again and say so.
		return nil
	}
	return &link.Position{After: new(c.Count(store.Queue(control.name).Mark()))}
}
