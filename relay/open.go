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
	had, err := engine.NoteParties(ctx, j, !p.config.isOpen())
	if err == nil && had && p.config.isOpen() && !p.config.Open {
		return fmt.Errorf("the journal in %s has had parties or peers, and the configuration has none, so anyone could read their messages: "+
			"put them back (does include match their files?), or set open: true to run without credentials", p.config.Data)
	}
	return err
}
