package relay

import (
	"context"
	"fmt"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/journal"
)

// guardJournal keeps a mistake in the configuration, such as an include that matches nothing, from
// opening the parties' messages to everyone.
func (p *plan) guardJournal(ctx context.Context, j *journal.Journal) error {
	if !p.config.isOpen() {
		return engine.NoteParties(ctx, j)
	}
	had, err := engine.HasHadParties(j)
	switch {
	case err != nil || !had:
		return err
	case !p.config.Open:
		return fmt.Errorf("the journal in %s has had parties or peers, and the configuration has none, so anyone could read their messages: "+
			"put them back (does include match their files?), or set open: true to run without credentials", p.config.Data)
	}
	// What an earlier release left may be the only sign of them, and that goes with time.
	return engine.NoteParties(ctx, j)
}
