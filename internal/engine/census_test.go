package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestLinksDoNoMoreWorkForMoreMailboxesAndStillShowWhatIsStuck(t *testing.T) {
	const many = 2100
	run(t, routed(engine.Mailbox, everyNameAMailbox), func(t *testing.T, n *node) {
		sendTo := func(names ...string) {
			request := link.Request{Way: link.FromParty}
			for _, name := range names {
				request.Messages = append(request.Messages, submission(name, func(s *link.Submission) { s.To = name }))
			}
			_, err := n.Accept(t.Context(), request)
			n.check(err)
		}
		var shown engine.LinkStatus
		look := func() { shown = n.link("mailbox/all") }
		sendTo("zzz")
		look()
		stuckSince := shown.Oldest
		time.Sleep(time.Second)

		sendTo(series("first%d", many)...)
		few := testing.AllocsPerRun(1, look)
		sendTo(series("second%d", many)...)
		if more := testing.AllocsPerRun(1, look); more > 1.5*few {
			t.Errorf("twice the mailboxes took %.0f allocations in place of %.0f", more, few)
		}

		time.Sleep(40 * time.Second)
		look()
		if shown.Backlog != 2*many+1 || !shown.Oldest.Equal(stuckSince) {
			t.Errorf("the link shows %d messages since %s, want %d since %s", shown.Backlog, shown.Oldest, 2*many+1, stuckSince)
		}
	})
}
