package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestLeasesOfManyMailboxesLeaveMemoryAndStillHold(t *testing.T) {
	const mailboxes = 1200
	config := engine.Config{Routes: []engine.Route{{To: "*", Kind: engine.Mailbox, Lease: 5 * time.Second}}}
	run(t, config, func(t *testing.T, n *node) {
		names := series("m%d", mailboxes)
		var request link.Request
		for _, name := range names {
			request.Messages = append(request.Messages, submission("g/"+name, func(s *link.Submission) { s.To = name }))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		leases := map[string]engine.Lease{}
		for _, name := range names {
			leases[name] = n.pull(name, 1)
		}
		if held := n.LeasedInMemory(); held > 1100 {
			t.Errorf("memory holds %d leased messages", held)
		}

		acknowledged, lapsing := names[mailboxes-1], names[mailboxes-2]
		n.send("g/next", func(s *link.Submission) { s.To = acknowledged })
		n.want(ids(n.pull(acknowledged, 1).Messages))
		n.ack(acknowledged, leases[acknowledged])
		n.want(ids(n.drain(acknowledged)), "next")

		time.Sleep(8 * time.Second)
		if trail := fmt.Sprint(n.status(lapsing).Trail); len(n.status(lapsing).Trail) != 2 {
			t.Errorf("a lease that nobody came back to has left the trail %s", trail)
		}
		if late := n.ack(lapsing, leases[lapsing]); late.Delivered != 1 {
			t.Errorf("a late acknowledgement gave %+v", late)
		}
	})
}
